"""Pads each batch to its own longest row."""

from collections import OrderedDict
from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from kerasprefetch import _validation
from kerasprefetch.data.batching import elements, lengths


def pad(batch: Any, values: Any, with_lengths: bool) -> Any:
    """`batch` with every part that has a variable axis made dense.

    Args:
        batch: A nest of dense, ragged, sparse and `None` parts.
        values: What to pad with: one value for all the parts that it suits (strings or numbers),
            or a nest like `batch`, in which keys may be left out.
        with_lengths: Whether to add the lengths along each variable axis.
    """
    if not tf.nest.is_nested(values) and values is not None:
        padded = [part for part in elements.parts(batch) if _varies(part)]
        if not any(_suits(values, part) for part in padded):
            raise _validation.bad_argument("padding_values", "of a padded part's type", values)
    return _pad(batch, values, with_lengths, "element", shared=True)


def _pad(nest: Any, values: Any, with_lengths: bool, name: str, shared: bool) -> Any:
    if not tf.nest.is_nested(nest):
        if not _varies(nest):
            return nest
        if shared and not tf.nest.is_nested(values) and not _suits(values, nest):
            values = None
        padded = _dense(nest, _scalar(values, nest.dtype, name))
        return (padded, *_lengths(nest)) if with_lengths else padded

    children = elements.children(nest)
    shared = not tf.nest.is_nested(values)
    if shared:
        given = dict.fromkeys(children, values)
    elif isinstance(values, Mapping) and set(values) <= set(children):
        given = dict(values)
    elif isinstance(nest, tuple) and isinstance(values, tuple | list) and len(values) == len(nest):
        given = dict(zip(children, values, strict=True))
    else:
        expected = f"one value, or a nest like {name}, which holds {list(children)}"
        raise _validation.bad_argument("padding_values", expected, values)
    result = {
        key: _pad(child, given.get(key), with_lengths, f"{name}[{key!r}]", shared)
        for key, child in children.items()
    }
    if with_lengths and isinstance(nest, Mapping):
        for key in [key for key in nest if _varies(nest[key])]:
            result[key], *sizes = result[key]
            for axis, size in enumerate(sizes):
                added = f"{key}_row_lengths" + (f"_{axis}" if axis else "")
                if added in nest:
                    raise ValueError(f"`with_lengths` would overwrite {name}[{added!r}].")
                result[added] = size
    if isinstance(nest, Mapping):
        # In the order of the input's keys.
        ordered = {**nest, **result}
        return type(nest)(ordered) if isinstance(nest, OrderedDict) else ordered
    if isinstance(nest, tuple):
        return getattr(nest, "_make", tuple)(result.values())
    return tf.nest.pack_sequence_as(nest, list(result.values()))


def _varies(part: Any) -> bool:
    if isinstance(part, tf.SparseTensor):
        return bool(elements.variable_axes(part, 1))
    return isinstance(part, tf.RaggedTensor)


def _suits(value: Any, part: Any) -> bool:
    if tf.is_tensor(value):
        return value.dtype == part.dtype
    if part.dtype == tf.bool:
        return isinstance(value, bool | np.bool_)
    return isinstance(value, str | bytes) == (part.dtype == tf.string)


def _scalar(value: Any, dtype: tf.DType, name: str) -> tf.Tensor:
    if value is None:
        return tf.zeros([], dtype)
    error = _validation.bad_argument("padding_values", f"one {dtype.name} for {name}", value)
    plain = tf.get_static_value(value) if tf.is_tensor(value) else value
    if plain is None:
        return tf.ensure_shape(tf.convert_to_tensor(value, dtype), [])
    if tf.nest.is_nested(plain) or np.ndim(plain):
        raise error
    plain = plain.item() if isinstance(plain, np.generic | np.ndarray) else plain
    # TensorFlow would let such a value overflow.
    if dtype.is_integer and not (isinstance(plain, int) and dtype.min <= plain <= dtype.max):
        raise error
    try:
        return tf.constant(plain, dtype)
    except (TypeError, ValueError):
        raise error from None


def _dense(part: Any, value: tf.Tensor) -> tf.Tensor:
    if isinstance(part, tf.RaggedTensor):
        # Left to itself, a fixed axis would shrink to nothing where all rows are empty.
        return part.to_tensor(value, shape=part.shape)
    return tf.ensure_shape(tf.sparse.to_dense(tf.sparse.reorder(part), value), part.shape)


def _lengths(part: Any) -> list[tf.Tensor]:
    axes = elements.variable_axes(part, 1)
    if isinstance(part, tf.SparseTensor):
        return [lengths.sparse_sizes(part)[:, axis - 1] for axis in axes]
    return [
        part.row_lengths(axis).to_tensor(shape=part.shape[:axis])
        if axis > 1
        else part.row_lengths()
        for axis in axes
    ]
