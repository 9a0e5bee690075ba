"""Giving a user's loss integer labels as integers, unless it was written for floats.

Keras casts all labels to float32, which merges ids above 2**24. A loss that relies on that cast
either fails on integers, or truncates a number because of them, and both can be detected.
"""

from typing import Any

import keras
import tensorflow as tf

_INTEGERS = (tf.int32, tf.int64)


def as_floats(nest: Any, dtype: str) -> Any:
    """Each part of `nest` as a tensor of `dtype`. Strings and `None` stay as they are."""

    def convert(part: Any) -> Any:
        if part is None or (tf.is_tensor(part) and part.dtype == tf.string):
            return part
        return keras.ops.convert_to_tensor(part, dtype)

    return keras.tree.map_structure(convert, nest)


def call(loss: keras.Loss, labels: Any, predictions: Any) -> Any:
    """`loss.call`, with integer labels if they suit it, and otherwise with floats."""
    floats = as_floats(labels, loss.dtype)
    if not any(map(_is_integer, tf.nest.flatten(labels))):
        return loss.call(floats, predictions)
    integers = tf.nest.map_structure(lambda a, b: a if _is_integer(a) else b, labels, floats)
    if tf.executing_eagerly():
        # Eager ops leave no graph to inspect, but the values show whether floats lose anything.
        exact = all(map(_survives, tf.nest.flatten(labels), tf.nest.flatten(floats)))
        first, second = (floats, integers) if exact else (integers, floats)
        try:
            return loss.call(first, predictions)
        except Exception:  # An error that is not about the dtype is raised again.
            return loss.call(second, predictions)

    graph = tf.compat.v1.get_default_graph()
    start = len(graph.get_operations())
    try:
        values = loss.call(integers, predictions)
    except (TypeError, ValueError):
        return loss.call(floats, predictions)
    if not any(map(_truncates, graph.get_operations()[start:])):
        return values
    try:
        return loss.call(floats, predictions)
    except (TypeError, ValueError):
        return values


def _is_integer(part: Any) -> bool:
    return tf.is_tensor(part) and part.dtype in _INTEGERS


def _survives(given: Any, as_float: Any) -> bool:
    if not _is_integer(given) or isinstance(given, tf.SparseTensor):
        return True
    return bool(tf.reduce_all(tf.equal(tf.cast(as_float, given.dtype), given)))


def _truncates(op: tf.Operation) -> bool:
    if op.type not in ("Cast", "Mean", "SegmentMean", "Div") or not op.outputs[0].dtype.is_integer:
        return False
    return op.type != "Cast" or op.inputs[0].dtype.is_floating
