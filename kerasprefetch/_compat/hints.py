"""Private attributes that Keras reads from tensors and metrics."""

import keras
import tensorflow as tf


def set_logits(probabilities: tf.Tensor, logits: tf.Tensor) -> None:
    """Makes Keras's cross-entropies use `logits`, whatever their `from_logits` says."""
    probabilities._keras_logits = logits


def set_higher_is_better(metric: keras.Metric) -> None:
    """Tells `EarlyStopping` and similar callbacks to maximize `metric`."""
    metric._direction = "up"
