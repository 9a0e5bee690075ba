"""Nests of dense, ragged, sparse and `None` parts, as plain tensors and back."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

# TensorFlow 2.20 has no public name for this spec's class.
NONE_SPEC = tf.type_spec_from_value(None)


def is_none(part: Any) -> bool:
    """Whether `part` is `None`, or the spec that tf.data gives to `None`."""
    return part is None or isinstance(part, type(NONE_SPEC))


def flatten(nest: Any) -> list[Any]:
    """The plain tensors that make up a nest of values, or their specs for a nest of specs."""
    parts = [part for part in tf.nest.flatten(nest) if not is_none(part)]
    return tf.nest.flatten(parts, expand_composites=True)


def unflatten(spec: Any, tensors: Sequence[tf.Tensor]) -> Any:
    """The inverse of `flatten`: the nest that `spec` describes, made of `tensors`."""
    parts = tf.nest.flatten(spec)
    present = [part for part in parts if not is_none(part)]
    values = iter(tf.nest.pack_sequence_as(present, list(tensors), expand_composites=True))
    return tf.nest.pack_sequence_as(spec, [None if is_none(p) else next(values) for p in parts])


def open_batch(spec: Any) -> Any:
    """One spec, with its number of rows left open."""
    plain = isinstance(spec, (tf.TensorSpec, tf.RaggedTensorSpec, tf.SparseTensorSpec))
    if not plain or not spec.shape.rank:
        return spec
    shape = [None, *spec.shape[1:]]
    if isinstance(spec, tf.RaggedTensorSpec):
        return tf.RaggedTensorSpec(shape, spec.dtype, spec.ragged_rank, spec.row_splits_dtype)
    kind = tf.SparseTensorSpec if isinstance(spec, tf.SparseTensorSpec) else tf.TensorSpec
    return kind(shape, spec.dtype)


def describe(spec: tf.TypeSpec) -> str:
    """A spec in a few words, for messages."""
    kinds = {tf.RaggedTensorSpec: "ragged", tf.SparseTensorSpec: "sparse"}
    return f"{kinds.get(type(spec), 'dense')} {spec.dtype.name} of shape {spec.shape}"
