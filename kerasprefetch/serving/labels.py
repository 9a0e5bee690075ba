"""The best labels of each row, with their scores."""

import numbers
from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from kerasprefetch import _validation
from kerasprefetch._values import convert, lists


def _as_list(labels: Any) -> list[Any]:
    values = lists.as_lists(labels.numpy() if isinstance(labels, tf.Tensor) else labels)
    if isinstance(values, (list, tuple, range)) and values:
        for kind in ((str, bytes), numbers.Integral):
            if all(isinstance(value, kind) for value in values):
                return list(values)
    expected = "a list of strings or of integers, one for each class"
    raise _validation.bad_argument("labels", expected, labels)


def ranked(outputs: Mapping[str, Any], labels: Any, top_k: int | None) -> dict[str, Any]:
    """The outputs that `labels` adds: `labels` and `scores`, prefixed if there are several."""
    if not isinstance(labels, Mapping):
        if len(outputs) > 1:
            expected = f"a dict with the labels of some of the outputs {list(outputs)}"
            raise _validation.bad_argument("labels", expected, labels)
        labels = dict.fromkeys(outputs, labels)
    added = {}
    for name, classes in labels.items():
        if name not in outputs:
            expected = f"a list, or a dict of lists by the output names {list(outputs)}"
            raise _validation.bad_argument("labels", expected, labels)
        prefix = f"{name}_" if len(outputs) > 1 else ""
        best = _best(name, outputs[name], _as_list(classes), top_k)
        added[f"{prefix}labels"], added[f"{prefix}scores"] = best
    return added


def _best(name: str, output: Any, labels: list[Any], top_k: int | None) -> tuple[Any, Any]:
    scores = output.flat_values if isinstance(output, tf.RaggedTensor) else output
    numeric = isinstance(scores, tf.Tensor) and scores.dtype.is_floating
    if not numeric or (scores.shape.rank or 0) < 2 or scores.shape[-1] != len(labels):
        raise ValueError(
            f"`labels` must have one entry for each score on the last axis of `{name}`. Received "
            f"{len(labels)} labels for {convert.describe(tf.type_spec_from_value(output))}."
        )
    dtype = tf.int64 if isinstance(labels[0], numbers.Integral) else tf.string
    names = convert.conform(labels, tf.TensorSpec([None], dtype), "labels")
    scores, positions = tf.math.top_k(scores, min(top_k or len(labels), len(labels)))
    best = tf.gather(names, positions), scores
    if isinstance(output, tf.RaggedTensor):
        return output.with_flat_values(best[0]), output.with_flat_values(best[1])
    return best
