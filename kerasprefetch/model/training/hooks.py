"""The callbacks of a run, and the calls to them around each step."""

import time
from typing import Any

import keras

from kerasprefetch.model.distribute.cluster import Cluster
from kerasprefetch.model.training import tensorboard

PROGRESS_SECONDS = 0.05


def callback_list(
    model: keras.Model, kind: str, given: Any, verbose: Any, epochs: int, steps: int | None
) -> keras.callbacks.CallbackList:
    """The callbacks that were `given`, with those that Keras adds."""
    if isinstance(given, keras.callbacks.CallbackList):
        return given
    if kind == "train":
        given = Cluster(model.distribute_strategy).own_callbacks(model, given)
        given = [*given, *tensorboard.companions(model, given)]
    return keras.callbacks.CallbackList(
        given,
        add_history=kind == "train",
        add_progbar=verbose != 0,
        verbose=verbose,
        epochs=epochs,
        steps=steps,
        model=model,
    )


class StepHooks:
    """Calls the callbacks around each step only as often as one of them cares.

    Attributes:
        watched: Whether a callback other than the progress bar is called for every step.
    """

    def __init__(self, callbacks: keras.callbacks.CallbackList, kind: str, size: int | None):
        self._begin = getattr(callbacks, f"on_{kind}_batch_begin")
        self._end = getattr(callbacks, f"on_{kind}_batch_end")
        self._size = size
        self.watched = type(callbacks) is not keras.callbacks.CallbackList or any(
            _watches_steps(callback, kind) for callback in callbacks.callbacks
        )
        self._pending: Any = None
        self._due = 0.0

    def begin(self, step: int) -> None:
        if self.watched and step != self._size:
            self._begin(step)

    def end(self, step: int, logs: Any) -> None:
        self._pending = (step, logs)
        if self.watched or time.monotonic() >= self._due:
            self.flush()

    def flush(self) -> None:
        if self._pending:
            self._end(*self._pending)
            self._pending, self._due = None, time.monotonic() + PROGRESS_SECONDS


def _watches_steps(callback: keras.callbacks.Callback, kind: str) -> bool:
    names = [f"on{part}_batch_{edge}" for part in ("", f"_{kind}") for edge in ("begin", "end")]
    return type(callback) is not keras.callbacks.ProgbarLogger and any(
        getattr(getattr(callback, name), "__func__", None)
        is not getattr(keras.callbacks.Callback, name)
        for name in names
    )
