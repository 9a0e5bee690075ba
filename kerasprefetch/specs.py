"""TypeSpecs of nests; ragged and sparse values to plain tensors and back."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf


def is_none(part: Any) -> bool:
    """Whether `part` is `None`, or the spec that tf.data gives to `None`."""
    return part is None or (isinstance(part, tf.TypeSpec) and part.value_type is type(None))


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
