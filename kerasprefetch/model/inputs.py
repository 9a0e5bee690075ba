"""Converting what a model is fed to the kind of tensor that each of its inputs declares."""

from collections.abc import Mapping
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from kerasprefetch import specs
from kerasprefetch._compat import training as _compat
from kerasprefetch._values import convert, lists


def match(declared: Any, given: Any) -> list[Any]:
    """The part of `given` for each `keras.Input` of the nest `declared`, in flattened order."""
    if isinstance(declared, keras.KerasTensor):
        if isinstance(given, Mapping):
            return [_entry(given, declared.name)]
        wrapped = isinstance(given, (list, tuple)) and len(given) == 1
        return [given[0] if wrapped and _is_batch_for(declared, given[0]) else given]

    named = isinstance(declared, Mapping)
    children = [declared[key] for key in sorted(declared)] if named else list(declared)
    if named and isinstance(given, Mapping):
        given = [_entry(given, key) for key in sorted(declared)]
    elif isinstance(given, Mapping) or len(children) == 1:
        given = [given] * len(children)
    elif named and list(declared) != sorted(declared):
        given = None  # Keras would match by sorted key, which is not the order that was written.
    if not isinstance(given, (list, tuple)) or len(given) != len(children):
        names = [tensor.name for tensor in keras.tree.flatten(declared)]
        raise ValueError(f"The model has the inputs {names}: pass a dict with these keys.")
    return [part for pair in zip(children, given, strict=True) for part in match(*pair)]


def _is_batch_for(declared: keras.KerasTensor, value: Any) -> bool:
    """Whether `value` in `[value]` is the whole batch, as opposed to its only row."""
    return isinstance(value, Mapping) or len(getattr(value, "shape", ())) >= max(
        len(declared.shape) - (declared.shape[-1] == 1), 1
    )


def _entry(given: Mapping[str, Any], key: str) -> Any:
    if key not in given:
        raise ValueError(f'The model needs the input "{key}". Received the keys {list(given)}')
    return given[key]


def arrange(graph: keras.Model, given: Any) -> Any:
    """`given` in the structure of a functional model's inputs."""
    return keras.tree.pack_sequence_as(graph.input, match(graph.input, given))


def conform(graph: keras.Model, given: Any, mask: Any = None) -> Any:
    """`given` in the structure, kinds and dtypes of a functional model's inputs."""
    parts = match(graph.input, given)
    masks = map(_compat.get_mask, parts) if mask is None else match(graph.input, mask)
    converted = [_convert(*each) for each in zip(graph.inputs, parts, masks, strict=True)]
    return keras.tree.pack_sequence_as(graph.input, converted)


def to_tensors(graph: keras.Model, given: Any) -> Any:
    """Like `conform` for a whole data set, which must not be padded to its longest row."""
    parts = map(_to_tensor, graph.inputs, match(graph.input, given))
    return keras.tree.pack_sequence_as(graph.input, list(parts))


def _to_tensor(declared: keras.KerasTensor, value: Any) -> Any:
    if value is None or isinstance(value, (tf.Tensor, tf.RaggedTensor, tf.SparseTensor)):
        return value
    if not isinstance(value, (list, tuple)):
        return as_tensor(value)
    spec = specs.spec_of(declared)
    if spec.shape[1:] == [1] and value and not np.ndim(value[0]):
        spec = tf.TensorSpec([None], spec.dtype)
    elif isinstance(spec, tf.TensorSpec) and None in declared.shape[1:]:
        uneven = len({len(row) for row in value if hasattr(row, "__len__")}) > 1
        spec = _as_ragged(spec) if uneven else spec
    return convert.conform(value, spec, declared.name)


def _as_ragged(spec: tf.TypeSpec) -> tf.RaggedTensorSpec:
    axes = max(axis for axis, size in enumerate(spec.shape) if size is None)
    return tf.RaggedTensorSpec(spec.shape, spec.dtype, axes)


def is_symbolic(x: Any) -> bool:
    """Whether `x` holds a `KerasTensor`."""
    return not lists.is_plain_data(x) and any(
        isinstance(part, keras.KerasTensor) for part in keras.tree.flatten(x)
    )


def lists_to_tensors(x: Any) -> Any:
    """A subclassed model's inputs, with nested lists and arrays of text as tensors."""
    if type(x) is dict:
        return {key: lists_to_tensors(part) for key, part in x.items()}
    if isinstance(x, list) and x and lists.is_plain_data(x):
        return as_tensor(x)
    if type(x) in (list, tuple):
        return type(x)(map(lists_to_tensors, x))
    return as_tensor(x) if isinstance(x, np.ndarray) and x.dtype.kind in "OSU" else x


def as_tensor(value: Any) -> Any:
    """Arrays, columns and nested lists as a tensor: a ragged one only if their rows differ."""
    if value is None or isinstance(value, (tf.Tensor, tf.RaggedTensor, tf.SparseTensor)):
        return value
    if hasattr(value, "tocoo"):
        matrix = value.tocoo()
        indices = np.stack([matrix.row, matrix.col], axis=1).astype("int64")
        return tf.sparse.reorder(tf.SparseTensor(indices, matrix.data, matrix.shape))
    try:
        return tf.convert_to_tensor(value if isinstance(value, list) else np.asarray(value))
    except ValueError:
        rows = [lists.as_lists(row) for row in lists.as_lists(value)]
        return convert.conform(rows, lists.spec_of(rows), "data")


def _convert(declared: keras.KerasTensor, value: Any, mask: Any) -> Any:
    value = _to_tensor(declared, value)
    if value is None or value.shape.rank is None:
        return value
    spec, name = specs.spec_of(declared), declared.name
    if isinstance(value, tf.Tensor):
        value = _fit_rank(value, spec)
        if spec.dtype == tf.bool:
            value = tf.cast(value, tf.bool)
        if mask is not None and not isinstance(spec, tf.TensorSpec):
            value = tf.ragged.boolean_mask(value, tf.cast(mask, tf.bool))
    elif isinstance(spec, tf.TensorSpec) and value.shape.rank == spec.shape.rank:
        value, mask = _pad(value, spec, name)
    value = convert.conform(value, spec, name)
    if mask is not None and isinstance(value, tf.Tensor):
        _compat.set_mask(value, mask)
    return value


def _fit_rank(value: tf.Tensor, spec: tf.TypeSpec) -> tf.Tensor:
    """Adds or drops a last axis of one, as Keras does."""
    if value.shape.rank == spec.shape.rank + 1 and value.shape[-1] == 1:
        return value[..., 0]
    if value.shape.rank == spec.shape.rank - 1 and spec.shape[-1] == 1:
        return value[..., None]
    return value


def _pad(value: Any, spec: tf.TensorSpec, name: str) -> tuple[tf.Tensor, tf.Tensor | None]:
    """A ragged or sparse `value` as a dense one, and the mask that hides its padding."""
    features = spec.dtype.is_floating and spec.shape[1:].is_fully_defined()
    if isinstance(value, tf.SparseTensor):
        value = tf.sparse.reorder(value)
        if features or spec.shape.rank != 2:
            return tf.sparse.to_dense(value), None
        value = convert.conform(value, tf.RaggedTensorSpec([None, None], value.dtype), name)

    limits = [tf.int64.max if size is None else size for size in spec.shape]
    fits = tf.reduce_all(value.bounding_shape(out_type=tf.int64) <= limits)
    message = f"`{name}` has a row that is too long for {convert.describe(spec)}."
    with tf.control_dependencies([tf.debugging.Assert(fits, [message])]):
        dense = tf.identity(value.to_tensor(shape=spec.shape))
    if features and spec.shape.rank == 2:
        return dense, None
    real = value.with_flat_values(tf.ones(tf.shape(value.flat_values)[:1], tf.bool))
    return dense, real.to_tensor(shape=spec.shape[: value.ragged_rank + 1])
