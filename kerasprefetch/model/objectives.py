"""What `compile` makes of losses and metrics: stock ones per token, all exact over batches."""

import functools
import threading
from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from kerasprefetch import losses, metrics
from kerasprefetch._compat import training as _compat
from kerasprefetch._ops import labels, replicas
from kerasprefetch.losses import reductions
from kerasprefetch.model import eager


def install(model: keras.Model) -> None:
    """Replaces the containers that Keras's `compile` has just made by those of this module."""
    loss, loss_weights, unweighted, weighted = _compat.compile_arguments(model)
    names = getattr(model, "output_names", None)
    all_losses = None if loss is None else Losses(loss, loss_weights, output_names=names)
    all_metrics = None
    if unweighted is not None or weighted is not None:
        all_metrics = Metrics(unweighted, weighted, output_names=names)
    _compat.set_objectives(model, all_losses, all_metrics, LossTracker(all_losses))


class Ratio(keras.Metric):
    """The sum of some totals over the sum of their sizes."""

    def __init__(self, name: str) -> None:
        super().__init__(name=name)
        self.sums = self.add_variable((2,), "zeros", name="sums")

    def add(self, total: tf.Tensor, size: tf.Tensor) -> None:
        self.sums.assign_add(tf.stack([tf.cast(part, self.dtype) for part in (total, size)]))

    def update_state(self, *args: Any, **kwargs: Any) -> None:
        """Ignores Keras's own update of an output's loss, which weights all batches alike."""

    def result(self) -> tf.Tensor:
        return tf.math.divide_no_nan(*tf.unstack(tf.convert_to_tensor(self.sums)))


class LossTracker(keras.metrics.Mean):
    """The metric "loss": each compiled loss over its own tokens or rows, and the rest over rows.

    A custom step may update it as the `Mean` that it is, and then gets that mean.
    """

    def __init__(self, compiled: "Losses | None") -> None:
        super().__init__(name="loss")
        self.rest = Ratio("rest")
        self._compiled = compiled

    def _terms(self) -> list["_Term"]:
        return [] if self._compiled is None else self._compiled.terms

    def add_step(self, loss: tf.Tensor, rows: Callable[[], tf.Tensor]) -> None:
        """Takes in a step's whole loss, of which the compiled losses have recorded their part."""
        recorded = None if self._compiled is None else self._compiled.take_latest()
        if loss is not recorded:
            rest = tf.reduce_mean(loss if recorded is None else loss - recorded)
            size = tf.cast(rows(), rest.dtype)
            self.rest.add(tf.math.multiply_no_nan(rest * replicas.count(), size), size)

    def result(self) -> tf.Tensor:
        parts = [term.mean.result() * term.weight for term in self._terms()]
        exact = tf.add_n([self.rest.result(), *parts])
        total, count = tf.convert_to_tensor(self.total), tf.convert_to_tensor(self.count)
        return tf.where(count > 0, total / count, exact)

    def reset_state(self) -> None:
        super().reset_state()
        for part in (self.rest, *(term.mean for term in self._terms())):
            part.reset_state()


class _Term:
    """One output's loss."""

    def __init__(self, loss: keras.Loss, weight: float | None, name: str) -> None:
        self.name = loss.name
        self.weight = 1.0 if weight is None else weight
        self.mean = Ratio(f"{name}_loss")
        self._loss = loss

    def __call__(self, y_true: Any, y_pred: Any, weights: Any = None) -> Any:
        if getattr(y_true, "dtype", None) == tf.string:
            raise ValueError(
                "Labels must be numbers. Map their names with `keras.layers.StringLookup("
                "vocabulary=names, num_oov_indices=0)`. Received: labels of dtype string"
            )
        loss = self._loss
        if _is_stock(loss) and labels.is_variable(y_true, y_pred, weights):
            loss = losses.PerToken(loss)
        if isinstance(loss, losses.PerToken):
            share = loss.sum_and_count(y_true, y_pred, weights)
        else:
            share = reductions.sum_and_count(loss, y_true, y_pred, weights)

        if tf.distribute.get_replica_context() is not None:
            if loss.reduction == "sum":
                # Keras reports the mean of the batches' sums.
                size = reductions.sum_over_replicas(share.count)
                self.mean.add(share.total * size, share.count)
            else:
                self.mean.add(*share)
        if loss.reduction in (None, "none"):
            return loss(y_true, y_pred, weights)
        return reductions.reduce(share, loss.reduction)


class Losses(_compat.CompileLoss):
    """Keras's matching of losses to outputs, with each loss made a `_Term`."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.terms: list[_Term] = []
        self._strategy = tf.distribute.get_strategy()
        self._latest: dict[int, Any] = {}

    def build(self, y_true: Any, y_pred: Any) -> None:
        build = functools.partial(super().build, _shapes(y_true), _shapes(y_pred, outputs=True))

        def build_terms() -> None:
            build()
            self.terms = _compat.wrap_losses(self, _Term)
            if self.metrics:
                self.metrics[:] = [term.mean for term in self.terms]

        eager.run(build_terms, self._strategy)

    def __call__(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> Any:
        value = super().__call__(y_true, y_pred, sample_weight)
        # Each replica is traced in a thread of its own.
        self._latest[threading.get_ident()] = value
        return value

    def take_latest(self) -> Any:
        """The result of this replica's latest call, given out once."""
        return self._latest.pop(threading.get_ident(), None)


class Metrics(_compat.CompileMetrics):
    """Keras's matching of metrics to outputs, with stock metrics fed tokens."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._strategy = tf.distribute.get_strategy()

    def build(self, y_true: Any, y_pred: Any) -> None:
        build = functools.partial(super().build, _shapes(y_true), _shapes(y_pred, outputs=True))
        eager.run(build, self._strategy)
        for group in _compat.metric_groups(self):
            group.update_state = functools.partial(_update, list(group.metrics))


def _update(group: list[keras.Metric], y_true: Any, y_pred: Any, weights: Any = None) -> None:
    whole = tokens = (y_true, y_pred, weights)
    per_token = [_is_stock(each) or isinstance(each, metrics.PerToken) for each in group]
    if any(per_token) and labels.is_variable(*whole):
        tokens = labels.align(*whole, _compat.get_mask(y_pred))[:3]
    for metric, wants_tokens in zip(group, per_token, strict=True):
        y_true, y_pred, weights = tokens if wants_tokens else whole
        if wants_tokens and not metric.variables:
            _make_state(metric, y_true, y_pred)
        metric.update_state(y_true, y_pred, sample_weight=weights)


def _make_state(metric: keras.Metric, y_true: tf.Tensor, y_pred: tf.Tensor) -> None:
    """Builds a metric such as `F1Score`, whose first update would make variables in a replica."""

    def rehearse() -> None:
        parts = [tf.zeros([size or 1 for size in x.shape], x.dtype) for x in (y_true, y_pred)]
        with keras.StatelessScope():
            metric.update_state(*parts)

    eager.run(rehearse, tf.distribute.get_strategy())


def _is_stock(objective: Any) -> bool:
    """Whether Keras wrote it. A user's own may well be meant for whole ragged rows."""
    parts = (type(objective), _compat.wrapped_function(objective) or type(objective))
    return all(getattr(part, "__module__", "").startswith("keras.") for part in parts)


def _shapes(nest: Any, outputs: bool = False) -> Any:
    """Stand-ins from whose shapes Keras can tell which "accuracy" or "crossentropy" is meant."""

    def shape(value: Any) -> tf.TensorSpec | None:
        if value is None:
            return None
        one_a_token = isinstance(value, tf.RaggedTensor) and value.flat_values.shape.rank == 1
        return tf.TensorSpec([*value.shape, 1] if outputs and one_a_token else value.shape)

    return keras.tree.map_structure(shape, nest)
