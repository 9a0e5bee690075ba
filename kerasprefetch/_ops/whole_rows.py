"""Handing labels, predictions and weights to a function as whole rows, with no padding."""

from collections.abc import Callable
from typing import Any, Literal

import tensorflow as tf

from kerasprefetch._ops import checks, groups, labels, padding, rows, segments

Objective = Callable[[tf.Tensor, tf.Tensor, tf.Tensor | None], tf.Tensor]
LabelKind = Literal["per_item", "sequence", "unknown"]


def apply(
    fn: Objective, y_true: Any, y_pred: Any, weights: Any, mask: Any, kind: LabelKind
) -> tf.Tensor:
    """One number per innermost row of `y_pred`, which is zero for an empty row.

    Args:
        fn: From the dense labels, predictions and weights of rows of equal length to a number each.
        y_true: One label per row, or rows that are ragged, sparse, or dense and padded.
        y_pred: Ragged, sparse, or dense with `mask`.
        weights: `None`, a scalar, one per row, or one per item.
        mask: Which places of a dense `y_pred` are real.
        kind: Rows of labels that are `"per_item"` must have the lengths of the predictions. A
            `"sequence"` has a length of its own, so dense ones are not cut to those lengths.
    """
    y_true = labels.as_rows(y_true)
    y_pred = rows.make_ragged(rows.unpad(labels.as_rows(y_pred), mask), 1)
    if weights is not None:
        weights = labels.drop_unit_axis(labels.as_rows(weights))
        weights = tf.fill([y_pred.nrows()], weights) if weights.shape.rank == 0 else weights
    while y_pred.ragged_rank > 1:
        y_true, weights = (_inner_rows(part, y_pred) for part in (y_true, weights))
        y_pred = y_pred.values
    if y_pred.values.shape[1:] == [1] and y_true.shape.rank < 3:
        y_pred = y_pred.with_values(y_pred.values[:, 0])

    given, parts = [y_true], [_as_ragged("y_true", y_true, y_pred, kind)]
    if weights is not None:
        given.append(weights)
        parts.append(_as_ragged("sample_weight", weights, y_pred, "per_item"))

    def on_block(blocks: list[tf.Tensor], _: tf.Tensor) -> list[tf.Tensor]:
        pairs = zip(blocks[1:], given, strict=True)
        block, *factors = (b[:, 0] if part.shape.rank == 1 else b for b, part in pairs)
        return [fn(block, blocks[0], factors[0] if factors else None)[:, None]]

    dtype = tf.float64 if y_pred.dtype == tf.float64 else tf.float32
    specs, filled = [tf.TensorSpec([None], dtype)], y_pred.row_lengths() > 0
    (results,) = groups.map_by_length(on_block, [y_pred, *parts], specs, filled)
    return segments.reduce(results.values, results.row_splits, "sum")


def _inner_rows(part: Any, like: tf.RaggedTensor) -> Any:
    """`part` with an entry for each row of `like.values`."""
    if part is None:
        return None
    if part.shape.rank == 1:
        return tf.gather(part, rows.row_ids(like.row_splits))
    part = rows.make_ragged(part, 1)
    same = checks.same_splits(like.row_splits, part.row_splits, "The predictions and their labels")
    with tf.control_dependencies([same]):
        return tf.nest.map_structure(tf.identity, part.values, expand_composites=True)


def _as_ragged(
    name: str, part: rows.Rows, like: tf.RaggedTensor, kind: LabelKind
) -> tf.RaggedTensor:
    """`part` with one ragged axis and no padding, checked against the rows of `like`."""
    what = f"The predictions and `{name}`"
    with tf.control_dependencies([checks.same_count([like, part], what)]):
        values = tf.identity(rows.flat_values(part))
    if isinstance(part, tf.RaggedTensor):
        result = part.with_values(labels.as_dense(name, part.with_flat_values(values).values))
    elif part.shape.rank == 1:
        return tf.RaggedTensor.from_tensor(values[:, None])
    else:
        result = tf.RaggedTensor.from_tensor(values)
        if kind != "sequence":
            result = padding.truncate(result, 1, tf.cast(like.row_lengths(), tf.int64), "head")
        if part.shape[1:] == [1]:  # A column holds one label per row.
            return result
    return checks.same_rows(like, result, what) if kind == "per_item" else result
