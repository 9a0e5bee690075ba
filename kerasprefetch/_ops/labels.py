"""Lining up labels and weights with predictions, token by token."""

from typing import Any, NamedTuple

import tensorflow as tf

from kerasprefetch._ops.checks import assertion
from kerasprefetch._ops.rows import outer_row, unpad


class Tokens(NamedTuple):
    """Dense tensors with one entry per real token, and the row splits that regroup them."""

    labels: tf.Tensor
    predictions: tf.Tensor
    weights: tf.Tensor | None
    nested_row_splits: tuple[tf.Tensor, ...]


def is_variable(*values: Any) -> bool:
    """Whether any of `values` is ragged or sparse."""
    return any(isinstance(value, (tf.RaggedTensor, tf.SparseTensor)) for value in values)


def align(labels: Any, predictions: Any, weights: Any = None, mask: Any = None) -> Tokens:
    """Flattens the rows into their real tokens. The predictions say which tokens are real.

    Args:
        labels: Ragged or sparse with the predictions' row lengths, or dense and padded.
        predictions: Ragged, sparse or dense.
        weights: `None`, a scalar, one for each row, or one for each token as for `labels`.
        mask: Which places of dense `predictions` are tokens. `None` is all of them.
    """
    labels, predictions = as_rows(labels), as_rows(predictions)
    weights = None if weights is None else as_rows(weights)
    if not isinstance(predictions, tf.RaggedTensor):
        labels, predictions, weights = _unpad(labels, predictions, weights, mask)
    if labels.shape.rank < 2:
        raise ValueError(
            "Predictions for each token need labels for each token. Received: "
            f"y_true.shape={labels.shape}, y_pred.shape={predictions.shape}"
        )

    splits: list[tf.Tensor] = []
    # A ragged axis that the labels lack is the class axis, as `tf.ragged.constant` makes it.
    for _ in range(min(predictions.ragged_rank, labels.shape.rank - 1)):
        lengths = tf.cast(predictions.row_lengths(), tf.int64)
        labels = _next_axis("y_true", labels, lengths, splits)
        weights = _spread(weights, lengths, splits)
        splits.append(predictions.row_splits)
        predictions = predictions.values
    labels, predictions = as_dense("y_true", labels), as_dense("y_pred", predictions)
    labels, predictions = _with_last_axis(labels, predictions)
    if weights is not None:
        weights = as_dense("sample_weight", weights)
    return Tokens(labels, predictions, weights, tuple(splits))


def hide(
    labels: Any, predictions: tf.Tensor, weights: Any, mask: tf.Tensor | None
) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor | None, tf.Tensor]:
    """Like `align` for dense tensors, with static shapes, which XLA needs.

    Padding stays, with harmless values. The last result says which entries are real tokens.
    """
    if mask is None:
        mask = tf.ones(tf.shape(predictions)[: max(predictions.shape.rank - 1, 2)], tf.bool)
    mask, labels = tf.cast(mask, tf.bool), tf.convert_to_tensor(labels)
    real, axes = tf.reshape(mask, [-1]), mask.shape.rank

    def tokens(name: str, value: tf.Tensor, filler: float) -> tf.Tensor:
        if value.shape.rank < axes or not value.shape[:axes].is_compatible_with(mask.shape):
            raise ValueError(
                f"Predictions for each token need {name} for each token. Received: "
                f"shape {value.shape} for predictions of shape {predictions.shape}"
            )
        flat = tf.reshape(value, tf.concat([tf.shape(real), tf.shape(value)[axes:]], 0))
        flat = tf.ensure_shape(flat, [None, *value.shape[axes:]])
        keep = tf.reshape(real, [-1] + [1] * (flat.shape.rank - 1))
        return tf.where(keep, flat, tf.cast(filler, flat.dtype))

    if weights is not None:
        weights = drop_unit_axis(tf.convert_to_tensor(weights))
        if weights.shape.rank < axes:
            column = tf.reshape(
                weights,
                tf.pad(tf.shape(weights), [[0, axes - weights.shape.rank]], constant_values=1),
            )
            weights = tf.ensure_shape(tf.broadcast_to(column, tf.shape(mask)), mask.shape)
        weights = tokens("weights", weights, 0)
    flat = _with_last_axis(tokens("labels", labels, 0), tokens("predictions", predictions, 0.5))
    return *flat, weights, real


def _with_last_axis(labels: tf.Tensor, predictions: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    # Keras reduces the last axis, which must not be that of the tokens.
    if predictions.shape.rank == 1:
        predictions = predictions[:, None]
    if labels.shape.rank == predictions.shape.rank - 1 and predictions.shape[-1] == 1:
        labels = labels[..., None]
    return labels, predictions


def as_rows(value: Any) -> Any:
    """Lists, an array or any kind of tensor as a dense or a ragged tensor."""
    if isinstance(value, tf.SparseTensor):
        is_matrix = value.shape.rank == 2
        return unpad(value) if is_matrix else tf.sparse.to_dense(tf.sparse.reorder(value))
    if isinstance(value, tf.RaggedTensor):
        return value
    try:
        return tf.convert_to_tensor(value)
    except ValueError:
        return tf.ragged.constant(value)


def ragged_lists(*values: Any) -> list[Any]:
    """`values`, with each list of uneven rows as a ragged tensor. A list of tensors is a nest."""

    def convert(value: Any) -> Any:
        if not isinstance(value, list) or any(map(tf.is_tensor, value)):
            return value
        rows = as_rows(value)
        return rows if is_variable(rows) else value

    return list(map(convert, values))


def _unpad(labels: Any, predictions: tf.Tensor, weights: Any, mask: Any) -> tuple[Any, Any, Any]:
    """Makes dense predictions ragged, and drops the same places from what is padded like them."""
    if predictions.shape.rank < 2:
        raise ValueError(
            "Labels for each token need predictions for each token. Received: "
            f"y_true.shape={labels.shape}, y_pred.shape={predictions.shape}"
        )
    if mask is None:
        axes = min(getattr(labels, "ragged_rank", 1), max(predictions.shape.rank - 2, 1))
        mask = tf.ones(tf.shape(predictions)[: axes + 1], tf.bool)
    mask = tf.cast(mask, tf.bool)

    def real(value: Any) -> Any:
        padded = isinstance(value, tf.Tensor) and value.shape.rank >= mask.shape.rank
        return tf.ragged.boolean_mask(value, mask) if padded else value

    return real(labels), real(predictions), real(drop_unit_axis(weights))


def drop_unit_axis(weights: Any) -> Any:
    column = isinstance(weights, tf.Tensor) and weights.shape.rank == 2 and weights.shape[1] == 1
    return weights[:, 0] if column else weights


def _spread(weights: Any, lengths: tf.Tensor, splits: list[tf.Tensor]) -> Any:
    weights = drop_unit_axis(weights)
    if weights is None or weights.shape.rank == 0:
        return weights
    if weights.shape.rank > 1:
        return _next_axis("sample_weight", weights, lengths, splits)
    with tf.control_dependencies([_check_rows("sample_weight", tf.size(weights), lengths)]):
        return tf.gather(weights, tf.repeat(tf.range(tf.size(lengths)), lengths))


def _next_axis(name: str, value: Any, lengths: tf.Tensor, splits: list[tf.Tensor]) -> Any:
    """Merges the first two axes of `value`, once its rows are known to have these `lengths`."""
    ragged = isinstance(value, tf.RaggedTensor)
    shape: Any = None if ragged else tf.shape(value, tf.int64)
    found = tf.cast(value.row_lengths(), tf.int64) if ragged else tf.fill(shape[:1], shape[1])
    # One more row keeps the search defined for a batch of none.
    wanted = tf.pad(lengths, [[0, 1]])
    with tf.control_dependencies([_check_rows(name, tf.size(found), lengths)]):
        # Unlike `found` itself, the gathered rows cannot fail while tracing, with a worse message.
        found = tf.gather(tf.pad(found, [[0, 1]]), tf.range(tf.size(wanted)))
    wrong = tf.not_equal(found, wanted) if ragged else tf.less(found, wanted)
    first = tf.argmax(wrong)
    message = tf.strings.format(
        f"`{name}` and the predictions differ in length, first in row {{}} of the batch: "
        f"{{}} in `{name}`, {{}} predicted. Padded predictions need a Keras mask.",
        [outer_row(first, splits), tf.gather(found, first), tf.gather(wanted, first)],
    )
    with tf.control_dependencies([assertion(tf.logical_not(tf.reduce_any(wrong)), message)]):
        if ragged:
            return tf.nest.map_structure(tf.identity, value.values, expand_composites=True)
        return tf.gather_nd(value, tf.where(tf.sequence_mask(lengths)))


def _check_rows(name: str, rows: tf.Tensor, lengths: tf.Tensor) -> Any:
    wanted = tf.size(lengths)
    message = tf.strings.format(
        f"`{name}` has {{}} rows, and the predictions {{}}.", [rows, wanted]
    )
    return assertion(tf.equal(rows, wanted), message)


def as_dense(name: str, value: Any) -> tf.Tensor:
    if not isinstance(value, tf.RaggedTensor):
        return value
    dense = value.to_tensor()
    message = tf.constant(f"`{name}` must hold the same number of values for each token.")
    with tf.control_dependencies([assertion(tf.equal(tf.size(dense), tf.size(value)), message)]):
        return tf.identity(dense)
