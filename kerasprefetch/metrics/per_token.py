"""Metrics for labels that come one to a token: each real token counts once."""

from typing import Any

import keras
import tensorflow as tf

from kerasprefetch import _validation
from kerasprefetch._compat import training as _compat
from kerasprefetch._ops import labels


@keras.saving.register_keras_serializable(package="kerasprefetch.metrics")
class PerToken(keras.Metric):
    """Feeds any Keras metric one token at a time, so the batch size does not change its result.

    Predictions are ragged, or dense with a Keras mask. Labels are ragged or sparse with the same
    row lengths, or dense and padded. `sample_weight` holds a weight for each row, or for each
    token. With one label and one prediction for each row, this is `metric` itself.

    Args:
        metric: A `keras.Metric`, or a metric function or its name. `"accuracy"` is refused, as
            it does not say which accuracy.
        name: The name in logs. By default that of `metric`.

    Example:
        >>> precision = kp.metrics.PerToken(keras.metrics.Precision())
        >>> y_true = tf.ragged.constant([[1, 0, 1], [1]])
        >>> y_pred = tf.ragged.constant([[0.9, 0.8, 0.7], [0.6]])
        >>> float(precision(y_true, y_pred))
        0.75
    """

    def __init__(self, metric: Any, name: str | None = None) -> None:
        if not (isinstance(metric, (str, dict)) or callable(metric)):
            raise _validation.bad_argument("metric", "a Keras metric, a function or a name", metric)
        if metric in ("accuracy", "acc"):
            expected = 'one kind of accuracy, such as "sparse_categorical_accuracy"'
            raise _validation.bad_argument("metric", expected, metric)
        metric = keras.metrics.get(metric)
        if not isinstance(metric, keras.Metric):
            own_name = getattr(metric, "__name__", "metric").strip("<>")
            metric = keras.metrics.MeanMetricWrapper(metric, name=own_name)
        super().__init__(name=name or metric.name, dtype=metric.dtype)
        self.metric = metric
        _compat.copy_direction(metric, self)

    def update_state(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> None:
        mask = _compat.get_mask(y_pred)
        if not labels.is_variable(y_pred):
            y_pred = tf.convert_to_tensor(y_pred)
        has_steps = y_pred.shape.rank > 2 if mask is None else mask.shape.rank > 1
        if has_steps or labels.is_variable(y_true, y_pred, sample_weight):
            y_true, y_pred, sample_weight, _ = labels.align(y_true, y_pred, sample_weight, mask)
        self.metric.update_state(y_true, y_pred, sample_weight=sample_weight)

    def result(self) -> Any:
        return self.metric.result()

    def reset_state(self) -> None:
        self.metric.reset_state()

    def get_config(self) -> dict[str, Any]:
        return {"metric": keras.metrics.serialize(self.metric), "name": self.name}


@keras.saving.register_keras_serializable(package="kerasprefetch.metrics")
class SparseCategoricalAccuracy(PerToken):
    """The share of real tokens whose best-scored class is their label. See `PerToken`.

    Args:
        name: The name in logs.
        dtype: The dtype of the result.

    Example:
        >>> tags = tf.ragged.constant([[0, 1, 1], [1]])
        >>> scores = tf.ragged.constant([[[9, 1], [1, 9], [1, 9]], [[9, 1]]], ragged_rank=1)
        >>> float(kp.metrics.SparseCategoricalAccuracy()(tags, scores))
        0.75
    """

    def __init__(self, name: str = "sparse_categorical_accuracy", dtype: Any = None) -> None:
        super().__init__(keras.metrics.SparseCategoricalAccuracy(name=name, dtype=dtype))

    def get_config(self) -> dict[str, Any]:
        return {"name": self.name, "dtype": self.dtype}
