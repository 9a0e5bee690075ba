"""Applying gradients so that repeated ids and several replicas give the one-device update."""

from typing import Any

import keras
import tensorflow as tf

from kerasprefetch import _compat_model as _compat
from kerasprefetch._ops import replicas


def apply(optimizer: keras.Optimizer, gradients: list[Any], variables: list[Any]) -> None:
    """Updates `variables` by the sum of `gradients` over the replicas."""
    if replicas.count() == 1:
        if not _merges_repeats(optimizer):
            gradients = [_merge_repeats(gradient) for gradient in gradients]
        optimizer.apply(gradients, variables)
        return
    # Keras would clip each replica's gradient before the sum, and TensorFlow would pad the
    # shorter workers' slices with row 0, which moves that row under momentum.
    gradients = _sum_over_replicas(gradients)
    with _compat.gradients_already_summed(optimizer):
        optimizer.apply(gradients, variables)


def _merges_repeats(optimizer: keras.Optimizer) -> bool:
    return type(optimizer).__module__.startswith("kerasprefetch.")


def _merge_repeats(gradient: Any) -> Any:
    """Sums the slices of each id. Stock optimizers square them one by one."""
    if not isinstance(gradient, tf.IndexedSlices):
        return gradient
    ids, places = tf.unique(gradient.indices)
    values = tf.math.unsorted_segment_sum(gradient.values, places, tf.size(ids))
    return tf.IndexedSlices(values, ids, gradient.dense_shape)


def _sum_over_replicas(gradients: list[Any]) -> list[Any]:
    dense = [gradient for gradient in gradients if isinstance(gradient, tf.Tensor)]
    sums = iter(replicas.add(dense))

    def total(gradient: Any) -> Any:
        if not isinstance(gradient, tf.IndexedSlices):
            return None if gradient is None else next(sums)
        return _merge_repeats(replicas.join_slices(_merge_repeats(gradient)))

    return [total(gradient) for gradient in gradients]
