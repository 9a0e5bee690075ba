"""Losses as a sum and a count, which add up over batches and replicas as a mean does not."""

from typing import Any, NamedTuple

import keras
import tensorflow as tf

from kerasprefetch._compat import training as _compat
from kerasprefetch._ops import replicas
from kerasprefetch._ops.labels import align


class Share(NamedTuple):
    """What one batch, on one replica, adds to a loss."""

    total: tf.Tensor
    size: tf.Tensor


def share_of(loss: keras.Loss, labels: Any, predictions: Any, weights: Any) -> Share:
    """The sum of `loss` over a batch, and what its reduction would divide that by."""
    dtype = loss.dtype
    if type(loss).__call__ is not keras.Loss.__call__:
        values, weights, mask = loss(labels, predictions, weights), None, None
    else:
        values = loss.call(*(_cast(part, dtype) for part in (labels, predictions)))
        mask = _both(_compat.get_mask(predictions), _compat.get_mask(values))
    values = tf.cast(values, dtype)
    if isinstance(values, tf.RaggedTensor):
        _, values, weights, _ = align(values, values, weights)
    if values.shape.rank == 0:
        # The loss has reduced itself. Over no rows, that gives NaN.
        rows = tf.cast(keras.ops.shape(tf.nest.flatten(predictions)[0])[0], dtype)
        values = tf.where(rows > 0, values, 0) * (1 if loss.reduction == "sum" else rows)
        if weights is not None:
            weights = tf.cast(weights, dtype)
            values *= tf.math.divide_no_nan(tf.reduce_sum(weights), _size(weights))
        return Share(values, rows)
    return weighted_share(values, weights, mask, loss.reduction)


def weighted_share(values: tf.Tensor, weights: Any, mask: Any, reduction: str) -> Share:
    """The sum of the weighted, unmasked `values`, and what `reduction` would divide that by."""
    size = _size(values)
    if mask is not None:
        mask = _like(values, mask)
        values, size = tf.math.multiply_no_nan(values, mask), tf.reduce_sum(mask)
    if weights is not None:
        weights = _like(values, weights)
        values *= weights
        if reduction == "mean_with_sample_weight":
            size = tf.reduce_sum(weights if mask is None else weights * mask)
    return Share(tf.reduce_sum(values), size)


def reduce(share: Share, reduction: str) -> tf.Tensor:
    """This replica's part of the loss: the parts of all add up to the global batch's loss."""
    if reduction == "sum":
        return share.total
    return tf.math.divide_no_nan(share.total, sum_over_replicas(share.size))


def sum_over_replicas(value: tf.Tensor) -> tf.Tensor:
    """The sum of a count over the replicas of the running step."""
    if replicas.count() == 1:
        return value
    return tf.stop_gradient(replicas.add([tf.stop_gradient(value)])[0])


def _cast(nest: Any, dtype: str) -> Any:
    return keras.tree.map_structure(lambda x: keras.ops.convert_to_tensor(x, dtype), nest)


def _both(first: Any, second: Any) -> Any:
    if first is None or second is None:
        return second if first is None else first
    return tf.logical_and(first, second)


def _size(values: tf.Tensor) -> tf.Tensor:
    return tf.cast(tf.size(values), values.dtype)


def _like(values: tf.Tensor, factors: Any) -> tf.Tensor:
    """Weights or a mask, whose axes are the leading ones of `values`, in the shape of `values`."""
    factors = tf.cast(factors, values.dtype)
    if factors.shape.rank == values.shape.rank + 1 and factors.shape[-1] == 1:
        factors = factors[..., 0]
    if factors.shape.rank > values.shape.rank:
        raise ValueError(
            "`sample_weight` and the mask must have no more axes than the loss. Received: "
            f"shape {factors.shape} for a loss of shape {values.shape}"
        )
    for _ in range(values.shape.rank - factors.shape.rank):
        factors = factors[..., None]
    return tf.broadcast_to(factors, tf.shape(values))
