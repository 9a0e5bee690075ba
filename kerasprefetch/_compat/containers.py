"""The private containers in which Keras's `compile` matches losses and metrics to outputs."""

import functools
from collections.abc import Callable
from typing import Any

import keras

from kerasprefetch._compat.lookup import private

# Calls a container's `build` for the given labels and predictions.
Builder = Callable[[Callable[[Any, Any], None], Any, Any], None]
# Updates the metrics of one output from its labels, predictions and weights.
Updater = Callable[[list[keras.Metric], Any, Any, Any], None]


def compiled_loss(model: keras.Model) -> Any:
    """The function of all compiled losses, or `None`."""
    return private(model, "_compile_loss")


def loss_tracker(model: keras.Model) -> Any:
    """The metric that a compiled model reports as "loss"."""
    return private(model, "_loss_tracker")


def set_loss_tracker(model: keras.Model, tracker: keras.Metric) -> None:
    _set(model, "_loss_tracker", tracker)


def replace_losses(model: keras.Model, build: Builder, wrap: Callable[..., Any]) -> list[Any]:
    """Has each compiled loss replaced by `wrap(loss, weight, name)`, which has a `metric`.

    The list that is returned gets those objects when the model first computes its loss.
    """
    given, losses = _arguments(model), None
    terms: list[Any] = []
    if given["loss"] is not None:
        cls = _losses_class(compiled_loss(model).__class__)
        losses = cls(given["loss"], given["loss_weights"], output_names=_names(model))
        losses.hooks = (build, wrap, terms)
    _set(model, "_compile_loss", losses)
    return terms


def replace_metrics(model: keras.Model, build: Builder, update: Updater) -> None:
    """Has the compiled metrics of each output updated by `update`."""
    given, groups = _arguments(model), None
    if given["metrics"] is not None or given["weighted_metrics"] is not None:
        cls = _metrics_class(private(model, "_compile_metrics").__class__)
        groups = cls(given["metrics"], given["weighted_metrics"], output_names=_names(model))
        vars(groups)["hooks"] = (build, update)
    _set(model, "_compile_metrics", groups)


def _arguments(model: keras.Model) -> dict[str, Any]:
    return private(private(model, "_compile_config"), "config")


def _names(model: keras.Model) -> list[str] | None:
    return getattr(model, "output_names", None)


def _set(model: keras.Model, name: str, value: Any) -> None:
    private(model, name)
    vars(model)[name] = value  # Attribute tracking would report it as a metric of the user's.


@functools.cache
def _losses_class(stock: Any) -> Any:
    class Losses(stock):
        def build(self, y_true: Any, y_pred: Any) -> None:
            self.hooks[0](self._build_terms, y_true, y_pred)

        def _build_terms(self, y_true: Any, y_pred: Any) -> None:
            super().build(y_true, y_pred)
            _, wrap, terms = self.hooks
            entries = private(self, "_flat_losses")
            terms[:] = [wrap(entry.loss, entry.loss_weights, entry.name) for entry in entries]
            entries[:] = [e._replace(loss=term) for e, term in zip(entries, terms, strict=True)]
            if self.metrics:
                self.metrics[:] = [term.metric for term in terms]

    return Losses


@functools.cache
def _metrics_class(stock: Any) -> Any:
    class Metrics(stock):
        def build(self, y_true: Any, y_pred: Any) -> None:
            build, update = self.hooks
            build(super().build, y_true, y_pred)
            for name in ("_flat_metrics", "_flat_weighted_metrics"):
                for group in filter(None, private(self, name)):
                    group.update_state = functools.partial(update, list(group.metrics))

    return Metrics
