"""The loops over epochs and steps, and their calls to the callbacks."""

import functools
import time
import warnings
from collections.abc import Callable
from typing import Any

import keras

from kerasprefetch._compat import training as _compat
from kerasprefetch._values import batches as batches_
from kerasprefetch.model.cluster import Cluster
from kerasprefetch.model.feed import Feed
from kerasprefetch.model.steps import Steps

_STOP_FLAGS = {"train": "stop_training", "test": "stop_evaluating", "predict": "stop_predicting"}
_PROGRESS_SECONDS = 0.05


class Loop:
    """Runs the steps of one epoch at a time.

    Args:
        model: The model.
        feed: The data.
        steps: The steps.
        limit: The number of steps of an epoch. `None` is all the data, however much that is now.
    """

    def __init__(self, model: keras.Model, feed: Feed, steps: Steps, limit: int | None) -> None:
        self._model, self._feed, self._steps, self._limit = model, feed, steps, limit
        self.size = limit or feed.size
        self._epochs = 0

    def callbacks(self, given: Any, verbose: Any, epochs: int = 1) -> keras.callbacks.CallbackList:
        """`given`, with those that Keras adds."""
        if isinstance(given, keras.callbacks.CallbackList):
            return given
        training = self._steps.kind == "train"
        return keras.callbacks.CallbackList(
            Cluster(self._model.distribute_strategy).own_callbacks(given) if training else given,
            add_history=training,
            add_progbar=verbose != 0,
            verbose=verbose,
            epochs=epochs,
            steps=self.size,
            model=self._model,
        )

    def epoch(
        self, callbacks: keras.callbacks.CallbackList, keep: Callable[[Any], Any] | None = None
    ) -> Any:
        """Runs an epoch, and gives the last logs. `keep` turns each step's result into logs."""
        model, feed, kind = self._model, self._feed, self._steps.kind
        hooks = _Hooks(callbacks, kind, feed.size)
        at_once = 1 if kind == "predict" else model.steps_per_execution
        feed.source.on_epoch_begin()
        fresh = feed.iterator is None or self._limit is None
        if fresh:
            feed.start_pass()
        done, logs = 0, {}
        while done != self._limit:
            wanted = at_once if self._limit is None else min(at_once, self._limit - done)
            ran, result = self._steps.run(feed, wanted, functools.partial(hooks.begin, done))
            if ran:
                done, logs = done + ran, keep(result) if keep else result
                hooks.end(done - 1, logs)
            if ran < wanted:
                feed.end_pass()
                if done or fresh:
                    self._report_end(done)
                    break
                feed.start_pass()
                fresh = True
            elif getattr(model, _STOP_FLAGS[kind]):
                break
        hooks.flush()
        feed.source.on_epoch_end()
        self._epochs += 1
        return logs

    def _report_end(self, done: int) -> None:
        if not done and not self._epochs:
            raise ValueError("The data must hold at least one batch. Received none.")
        if not done or self._limit is not None:
            warnings.warn(
                f"Your input ran out of data after {done} steps. Use `dataset.repeat()`, or a "
                "source that can be read again.",
                stacklevel=4,
            )

    def close(self) -> None:
        self._feed.close()


class _Hooks:
    """Calls the callbacks around each step only as often as one of them cares."""

    def __init__(self, callbacks: keras.callbacks.CallbackList, kind: str, size: int | None):
        self._begin = getattr(callbacks, f"on_{kind}_batch_begin")
        self._end = getattr(callbacks, f"on_{kind}_batch_end")
        self._size = size
        self._watched = type(callbacks) is not keras.callbacks.CallbackList or any(
            _watches_steps(callback, kind) for callback in callbacks.callbacks
        )
        self._pending: Any = None
        self._due = 0.0

    def begin(self, step: int) -> None:
        if self._watched and step != self._size:
            self._begin(step)

    def end(self, step: int, logs: Any) -> None:
        self._pending = (step, logs)
        if self._watched or time.monotonic() >= self._due:
            self.flush()

    def flush(self) -> None:
        if self._pending:
            self._end(*self._pending)
            self._pending, self._due = None, time.monotonic() + _PROGRESS_SECONDS


def _watches_steps(callback: keras.callbacks.Callback, kind: str) -> bool:
    names = [f"on{part}_batch_{edge}" for part in ("", f"_{kind}") for edge in ("begin", "end")]
    return type(callback) is not keras.callbacks.ProgbarLogger and any(
        getattr(getattr(callback, name), "__func__", None)
        is not getattr(keras.callbacks.Callback, name)
        for name in names
    )


def final_logs(model: keras.Model, logs: dict[str, Any]) -> dict[str, Any]:
    """The metrics over all replicas, unless a custom step logs other things."""
    results = model.get_metrics_result() if logs else {}
    return _plain(results if set(results) == set(logs) else logs)


def _plain(logs: dict[str, Any]) -> dict[str, Any]:
    """`logs` with scalars as floats, and the entries of inner dicts moved up."""
    flat = {}
    for name, value in sorted(logs.items()):
        if isinstance(value, dict):
            flat.update(_plain(value))
        else:
            flat[name] = value if len(getattr(value, "shape", ())) else float(value)
    return flat


def fit(
    model: keras.Model,
    training: Loop,
    validate: Callable[[int, keras.callbacks.CallbackList], dict[str, Any]],
    callbacks: keras.callbacks.CallbackList,
    epochs: range,
) -> None:
    """Trains for `epochs`, or for what is left of them after a restored backup."""
    model.stop_training, logs = False, None
    callbacks.on_train_begin()
    cluster = Cluster(model.distribute_strategy)
    restored = cluster.resume(model, _compat.take_restored_epoch(model))
    try:
        for epoch in range(restored or epochs.start, epochs.stop):
            model.reset_metrics()
            for callback in callbacks.callbacks:
                if isinstance(callback, keras.callbacks.ProgbarLogger):
                    callback.target = training.size  # It would keep the first epoch's length.
            callbacks.on_epoch_begin(epoch)
            logs = final_logs(model, training.epoch(callbacks))
            logs |= {f"val_{name}": value for name, value in validate(epoch, callbacks).items()}
            callbacks.on_epoch_end(epoch, logs)
            if model.stop_training:
                break
    finally:
        training.close()
    if isinstance(model.optimizer, keras.Optimizer) and epochs.stop > 0:
        model.optimizer.finalize_variable_values(model.trainable_weights)
    callbacks.on_train_end(logs)


def evaluate(model: keras.Model, loop: Loop, callbacks: Any) -> dict[str, Any]:
    """The metrics over one epoch."""
    model.stop_evaluating = False
    callbacks.on_test_begin()
    model.reset_metrics()
    try:
        logs = final_logs(model, loop.epoch(callbacks))
    finally:
        loop.close()
    callbacks.on_test_end(logs)
    return logs


def predict(model: keras.Model, loop: Loop, callbacks: Any) -> Any:
    """The outputs for every row of one epoch."""
    batches: list[Any] = []

    def keep(shares: list[Any]) -> dict[str, Any]:
        batches.extend(shares)
        return {"outputs": shares[0] if len(shares) == 1 else batches_.join(shares)}

    model.stop_predicting = False
    callbacks.on_predict_begin()
    try:
        loop.epoch(callbacks, keep)
    finally:
        loop.close()
    callbacks.on_predict_end()
    return batches_.join(batches)
