"""Converting what a functional model is fed to the tensors that its inputs declare."""

from collections.abc import Mapping
from typing import Any

import keras
import tensorflow as tf

from kerasprefetch import specs
from kerasprefetch._compat import training as _compat
from kerasprefetch._ops import checks, rows
from kerasprefetch._values import convert, frames, lists, nests


def match(declared: Any, given: Any) -> list[Any]:
    """The part of `given` for each `keras.Input` of the nest `declared`, in flattened order."""
    if isinstance(declared, keras.KerasTensor):
        if frames.is_frame(given):
            return [_from_frame(declared, given)]
        if isinstance(given, Mapping):
            return match(declared, _entry(given, declared.name, declared))
        return match(declared, given[0]) if _wraps_a_batch(declared, given) else [given]

    named = isinstance(declared, Mapping)
    children = [declared[key] for key in sorted(declared)] if named else list(declared)
    if frames.is_frame(given) and (named or len(children) > 1):
        given = frames.columns(given)
    if named and isinstance(given, Mapping):
        given = [_entry(given, key, declared[key]) for key in sorted(declared)]
    elif isinstance(given, Mapping) or len(children) == 1:
        given = [given] * len(children)
    elif named and list(declared) != sorted(declared):
        given = None  # Keras would match by sorted key, which is not the order that was written.
    if not isinstance(given, (list, tuple)) or len(given) != len(children):
        names = [tensor.name for tensor in keras.tree.flatten(declared)]
        raise ValueError(f"The model has the inputs {names}: pass a dict with these keys.")
    return [part for pair in zip(children, given, strict=True) for part in match(*pair)]


def _wraps_a_batch(declared: keras.KerasTensor, given: Any) -> bool:
    """Whether `given` is `[batch]`, as opposed to a batch of one row."""
    if not isinstance(given, (list, tuple)) or len(given) != 1:
        return False
    if isinstance(given[0], Mapping) or frames.is_frame(given[0]):
        return True
    nested = isinstance(given, tuple) or not isinstance(given[0], (list, tuple))
    rank = max(len(declared.shape) - (declared.shape[-1] == 1), 1)
    return nested and len(lists.first_lengths(given[0])) >= rank


def _entry(given: Mapping[str, Any], key: str, declared: Any) -> Any:
    if key not in given and not _compat.is_optional(declared):
        raise ValueError(f'The model needs the input "{key}". Received the keys {list(given)}')
    return given.get(key)


def _from_frame(declared: keras.KerasTensor, frame: Any) -> Any:
    """The column with the input's name, or else the whole frame as a matrix."""
    columns, one_value = frames.columns(frame), declared.shape[1:] in ((), (1,))
    if declared.name in columns and (one_value or frames.holds_lists(columns[declared.name])):
        return columns[declared.name]
    if len(columns) > 1 and (one_value or any(map(frames.holds_lists, columns.values()))):
        return _entry(columns, declared.name, declared)
    return frames.as_matrix(frame)


def arrange(graph: keras.Model, given: Any) -> Any:
    """`given` in the structure of a functional model's inputs."""
    return keras.tree.pack_sequence_as(graph.input, match(graph.input, given))


def to_tensors(graph: keras.Model, given: Any) -> Any:
    """`given` as tensors, in the structure of the inputs. Nothing is padded yet."""
    parts = map(_to_tensor, graph.inputs, match(graph.input, given))
    return keras.tree.pack_sequence_as(graph.input, list(parts))


def conform(graph: keras.Model, given: Any, mask: Any = None) -> Any:
    """One batch in the structure, kinds and dtypes of a functional model's inputs."""
    parts = match(graph.input, given)
    masks = map(_compat.get_mask, parts) if mask is None else match(graph.input, mask)
    converted = [_conform(*each) for each in zip(graph.inputs, parts, masks, strict=True)]
    return keras.tree.pack_sequence_as(graph.input, converted)


def _to_tensor(declared: keras.KerasTensor, value: Any) -> Any:
    if value is None:
        return None
    spec = specs.spec_of(declared)
    value = convert.as_tensor(value, spec.dtype)
    if isinstance(value, convert.TENSORS):
        return value
    if isinstance(spec, tf.TensorSpec):
        spec = _spec_for_lists(spec, lists.first_lengths(value))
    tensor = convert.conform(value, spec, declared.name)
    if declared.ragged or not isinstance(tensor, tf.RaggedTensor):
        return tensor
    is_even = tf.reduce_prod(tensor.bounding_shape()) == tf.size(tensor, tf.int64)
    return tensor.to_tensor() if tf.executing_eagerly() and is_even else tensor


def _spec_for_lists(spec: tf.TensorSpec, lengths: list[int]) -> tf.TypeSpec:
    """What lists for a dense input may be: uneven, or with a last axis of one more or less."""
    shape = spec.shape.as_list()
    if len(lengths) == len(shape) - 1 and shape[-1] == 1 and all(lengths):
        shape = shape[:-1]
    elif len(lengths) == len(shape) + 1 and lengths[-1] == 1 and None not in shape[1:]:
        shape = [*shape, 1]
    ragged_rank = max(axis for axis, size in enumerate(shape) if size is None)
    if ragged_rank:
        return tf.RaggedTensorSpec(shape, spec.dtype, ragged_rank)
    return tf.TensorSpec(shape, spec.dtype)


def _conform(declared: keras.KerasTensor, value: Any, mask: Any) -> Any:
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
    elif isinstance(spec, tf.TensorSpec):
        if isinstance(value, tf.RaggedTensor) and value.shape.rank == spec.shape.rank - 1:
            value = value.with_flat_values(_fit_rank(value.flat_values, spec, value.ragged_rank))
        if value.shape.rank == spec.shape.rank:
            value, mask = _pad(value, spec, name)
    value = convert.conform(value, spec, name)
    if mask is not None and isinstance(value, tf.Tensor):
        _compat.set_mask(value, mask)
    return value


def _fit_rank(value: tf.Tensor, spec: tf.TypeSpec, outer_axes: int = 0) -> tf.Tensor:
    """Adds or drops a last axis of one, as Keras does."""
    missing = spec.shape.rank - outer_axes - value.shape.rank
    if missing == -1 and value.shape[-1] == 1:
        return value[..., 0]
    return value[..., None] if missing == 1 and spec.shape[-1] == 1 else value


def _pad(value: Any, spec: tf.TensorSpec, name: str) -> tuple[tf.Tensor, tf.Tensor | None]:
    """A ragged or sparse `value` as a dense one, and the mask that hides its padding."""
    features = spec.dtype.is_floating and spec.shape[1:].is_fully_defined()
    if isinstance(value, tf.SparseTensor):
        if features or spec.shape.rank != 2:
            return tf.sparse.to_dense(tf.sparse.reorder(value)), None
        value = rows.unpad(value)

    limits = [tf.int64.max if size is None else size for size in spec.shape]
    fits = value.bounding_shape(out_type=tf.int64) <= limits
    message = f"`{name}` has a row that is too long for {nests.describe(spec)}."
    dense = checks.require(fits, [message], value.to_tensor(shape=spec.shape))
    if features and spec.shape.rank == 2:
        return dense, None
    real = value.with_flat_values(tf.ones(tf.shape(value.flat_values)[:1], tf.bool))
    return dense, real.to_tensor(shape=spec.shape[: value.ragged_rank + 1])
