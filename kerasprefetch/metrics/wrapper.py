"""The base of the metrics that feed another metric the tokens or the rows of a batch."""

from typing import Any

import keras

from kerasprefetch import _validation
from kerasprefetch._compat import training as _compat


class Wrapper(keras.Metric):
    """Holds a metric, a metric function or the name of one, and reports its result."""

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

    def result(self) -> Any:
        return self.metric.result()

    def reset_state(self) -> None:
        self.metric.reset_state()

    def get_config(self) -> dict[str, Any]:
        return {"metric": keras.metrics.serialize(self.metric), "name": self.name}
