"""Nested lists, arrays and tensors to the kind of tensor that a TypeSpec asks for."""

import itertools
import numbers
import reprlib
from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

MAX_DEPTH = 16

_ROWS = (list, tuple, np.ndarray)
_TEXT = (str, bytes)
_BOOL = (bool, np.bool_)
_SPECS = (tf.TensorSpec, tf.RaggedTensorSpec, tf.SparseTensorSpec)


def describe(spec: tf.TypeSpec) -> str:
    """A spec in a few words, for messages."""
    kinds = {tf.RaggedTensorSpec: "ragged", tf.SparseTensorSpec: "sparse"}
    return f"{kinds.get(type(spec), 'dense')} {spec.dtype.name} of shape {spec.shape}"


def _mismatch(name: str, spec: tf.TypeSpec, received: str) -> ValueError:
    return ValueError(f"`{name}` must be {describe(spec)}. Received: {received}")


def is_plain_data(value: Any) -> bool:
    """Whether `value` is a Python scalar or nested lists of them, and so one tensor."""
    for _ in range(MAX_DEPTH + 1):
        if not isinstance(value, list):
            return isinstance(value, (*_TEXT, numbers.Number, np.generic))
        if not value:
            return True
        value = value[0]
    raise ValueError(f"Lists may be nested at most {MAX_DEPTH} deep.")


def spec_of_lists(value: Any) -> tf.TypeSpec:
    """The spec of plain data: every axis is open, and those after the first are ragged."""
    items, rank = [value], 0
    while items and all(isinstance(item, list) for item in items) and rank < MAX_DEPTH:
        items, rank = list(itertools.chain.from_iterable(items)), rank + 1
    if not items:
        raise ValueError(
            f"The example {reprlib.repr(value)} holds no value to take a dtype from. Pass a "
            "fuller example, or a TypeSpec."
        )
    try:
        dtype = tf.string if isinstance(items[0], _TEXT) else tf.constant(items).dtype
    except (TypeError, ValueError) as error:
        raise ValueError(
            "An example must hold values of one type, all at the same depth. "
            f"Received: {reprlib.repr(value)}"
        ) from error
    shape = [None] * rank
    spec = tf.RaggedTensorSpec(shape, dtype) if rank > 1 else tf.TensorSpec(shape, dtype)
    split_lists(value, spec, "example")
    return spec


def _to_bytes(text: str | bytes) -> bytes:
    if isinstance(text, bytes):
        return bytes(text)
    try:
        return text.encode("utf-8", "surrogateescape")
    except UnicodeEncodeError:
        return text.encode("utf-8", "surrogatepass")


def _to_array(items: list[Any], spec: tf.TypeSpec, name: str) -> np.ndarray:
    """Flat `items` as an array. NumPy alone would turn "1" or 1.5 into an id in silence."""
    dtype = spec.dtype
    if dtype == tf.string:
        allowed: tuple[type, ...] = _TEXT
    elif dtype.is_bool:
        allowed = _BOOL
    else:
        allowed = (numbers.Integral if dtype.is_integer else numbers.Number, *_BOOL)
    if not all(issubclass(kind, allowed) for kind in set(map(type, items))):
        wrong = next(item for item in items if not isinstance(item, allowed))
        raise _mismatch(name, spec, f"{reprlib.repr(wrong)} in the place of a value")
    if dtype == tf.string:
        # An array of dtype "S" would drop trailing zero bytes.
        return np.array([_to_bytes(item) for item in items], dtype=object)
    if dtype.is_integer and items:
        for extreme in (int(min(items)), int(max(items))):
            if not dtype.min <= extreme <= dtype.max:
                raise _mismatch(name, spec, f"{extreme}, which does not fit")
    return np.array(items, dtype.as_numpy_dtype)


def split_lists(value: Any, spec: tf.TypeSpec, name: str) -> tuple[np.ndarray, list[np.ndarray]]:
    """Nested lists as their flat values and the row lengths of each variable axis."""
    if spec.shape.rank is None:
        rank = spec_of_lists(value).shape.rank
        spec = type(spec)([None] * rank, spec.dtype)
    if isinstance(spec, tf.SparseTensorSpec):
        ragged_rank = spec.shape.rank - 1
    else:
        ragged_rank = getattr(spec, "ragged_rank", 0)

    items, partitions = [value], []
    inner: list[int] = []
    for axis, size in enumerate(spec.shape):
        if not all(issubclass(kind, _ROWS) for kind in set(map(type, items))):
            items = [item.numpy() if isinstance(item, tf.Tensor) else item for item in items]
            for item in items:
                if not isinstance(item, _ROWS):
                    raise _mismatch(name, spec, f"{reprlib.repr(item)} in the place of a list")
        lengths = np.fromiter(map(len, items), np.int64, len(items))
        if 0 < axis <= ragged_rank:
            partitions.append(lengths)
        if axis > ragged_rank or (size is not None and not isinstance(spec, tf.SparseTensorSpec)):
            width = size if size is not None else int(lengths.max(initial=0))
            if np.any(lengths != width):
                found = sorted(set(lengths.tolist()))
                raise _mismatch(name, spec, f"lengths {reprlib.repr(found)} along axis {axis}")
        items = list(itertools.chain.from_iterable(items))
        inner = [len(items)] if axis <= ragged_rank else [*inner, width]
    return _to_array(items, spec, name).reshape(inner), partitions


def _from_lists(value: Any, spec: tf.TypeSpec, name: str) -> Any:
    values, partitions = split_lists(value, spec, name)
    tensor = tf.constant(values, spec.dtype)
    return tf.RaggedTensor.from_nested_row_lengths(tensor, partitions, validate=False)


def _cast(value: Any, spec: tf.TypeSpec, name: str) -> Any:
    source, target = value.dtype, spec.dtype
    if source == target:
        return value
    if source.is_integer and target.is_integer:
        if target.min <= source.min and source.max <= target.max:
            return tf.cast(value, target)
        flat = tf.nest.flatten(value, expand_composites=True)[isinstance(value, tf.SparseTensor)]
        fits = (flat >= max(source.min, target.min)) & (flat <= min(source.max, target.max))
        message = f"`{name}` holds a value that does not fit {target.name}."
        with tf.control_dependencies([tf.debugging.Assert(tf.reduce_all(fits), [message])]):
            value = tf.nest.map_structure(tf.identity, value, expand_composites=True)
        return tf.cast(value, target)
    if target.is_floating and (source.is_floating or source.is_integer or source.is_bool):
        return tf.cast(value, target)
    raise _mismatch(name, spec, f"{source.name} values")


def _to_ragged(value: Any, spec: tf.RaggedTensorSpec) -> Any:
    if isinstance(value, tf.SparseTensor):
        ordered = tf.sparse.reorder(value)
        value = tf.RaggedTensor.from_value_rowids(
            ordered.values, ordered.indices[:, 0], ordered.dense_shape[0], validate=False
        )
    have = getattr(value, "ragged_rank", 0)
    if have < spec.ragged_rank:
        flat = value.flat_values if have else value
        flat = tf.RaggedTensor.from_tensor(flat, ragged_rank=spec.ragged_rank - have)
        value = value.with_flat_values(flat) if have else flat
    if not spec.ragged_rank:
        return value
    # Rebuilt so that the partitions are uniform just where the spec says so.
    rows = value.flat_values
    for axis, splits in reversed(list(enumerate(value.nested_row_splits, 1))):
        splits = tf.cast(splits, spec.row_splits_dtype)
        size = spec.shape[axis] if spec.shape.rank and axis < spec.shape.rank else None
        if size is None or value.shape[axis] != size:
            rows = tf.RaggedTensor.from_row_splits(rows, splits, validate=False)
        else:
            length = tf.constant(size, splits.dtype)
            count = tf.size(splits, splits.dtype) - 1
            rows = tf.RaggedTensor.from_uniform_row_length(rows, length, count, validate=False)
    return rows


def _to_sparse(value: Any, spec: tf.SparseTensorSpec, name: str) -> tf.SparseTensor:
    if isinstance(value, tf.SparseTensor):
        return value
    if isinstance(value, tf.Tensor):
        # `tf.sparse.from_dense` would drop zeros, and 0 is a real id.
        indices = tf.where(tf.ones_like(value, tf.bool))
        sparse = tf.SparseTensor(indices, tf.reshape(value, [-1]), tf.shape(value, tf.int64))
    else:
        sparse = value.to_sparse()
    if not any(spec.shape.as_list() if spec.shape.rank else ()):
        return sparse
    shape = tf.stack(
        [sparse.dense_shape[axis] if size is None else size for axis, size in enumerate(spec.shape)]
    )
    shape = tf.cast(shape, tf.int64)
    message = f"`{name}` has a row that is too long for {describe(spec)}."
    fits = tf.debugging.Assert(tf.reduce_all(sparse.dense_shape <= shape), [message])
    with tf.control_dependencies([fits]):
        return tf.SparseTensor(tf.identity(sparse.indices), sparse.values, shape)


def conform(value: Any, spec: tf.TypeSpec, name: str) -> Any:
    """`value` as the kind, dtype and row splits of `spec`. Nothing is padded or rounded."""
    if not isinstance(spec, _SPECS):
        return value
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        value = tf.constant(value)
    elif isinstance(value, tf.Variable):
        value = tf.convert_to_tensor(value)
    elif not isinstance(value, (tf.Tensor, tf.RaggedTensor, tf.SparseTensor)):
        value = _from_lists(as_lists(value), spec, name)

    came = tf.type_spec_from_value(value)
    if came.is_subtype_of(spec):
        return value
    padded = isinstance(spec, tf.TensorSpec) and not isinstance(value, tf.Tensor)
    ranks = {value.shape.rank, spec.shape.rank} - {None}
    if padded or len(ranks) > 1:
        raise _mismatch(name, spec, describe(came))
    value = _cast(value, spec, name)
    if isinstance(spec, tf.RaggedTensorSpec):
        value = _to_ragged(value, spec)
    elif isinstance(spec, tf.SparseTensorSpec):
        value = _to_sparse(value, spec, name)
    if not spec.is_compatible_with(value):
        raise _mismatch(name, spec, describe(came))
    return value


def as_lists(value: Any) -> Any:
    """Arrays, pandas and Arrow columns as lists."""
    for method in ("tolist", "to_pylist"):
        if hasattr(value, method):
            return getattr(value, method)()
    return value


def parts_like(spec: Any, value: Any, name: str) -> list[tuple[Any, tf.TypeSpec, str]]:
    """`(part of value, its spec, its name)` for each leaf of `spec`, as `tf.nest` orders them."""
    if isinstance(spec, Mapping):
        if not isinstance(value, Mapping) or set(value) != set(spec):
            came = f"the keys {list(value)}" if isinstance(value, Mapping) else reprlib.repr(value)
            raise ValueError(
                f"`{name}` must be a dict with the keys {list(spec)}. Received: {came}"
            )
        children = [(spec[key], value[key], f"{name}[{key!r}]") for key in sorted(spec)]
    elif isinstance(spec, (list, tuple)):
        if not isinstance(value, (list, tuple)) or len(value) != len(spec):
            raise ValueError(
                f"`{name}` must be a tuple of {len(spec)} parts. Received: {reprlib.repr(value)}"
            )
        children = [(part, value[i], f"{name}[{i}]") for i, part in enumerate(spec)]
    else:
        return [(value, spec, name)]
    return [leaf for child in children for leaf in parts_like(*child)]


def conform_nest(value: Any, spec: Any, name: str) -> Any:
    """`conform` for each part of a nest."""
    return tf.nest.pack_sequence_as(
        spec, [conform(*part) for part in parts_like(spec, value, name)]
    )
