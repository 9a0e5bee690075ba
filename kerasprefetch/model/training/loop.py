"""The loop over the steps of an epoch."""

import functools
import warnings
from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from kerasprefetch._values import batches, nests
from kerasprefetch.model.feeding.feed import DatasetFeed, DistributedFeed, Feed, StreamFeed
from kerasprefetch.model.training.hooks import StepHooks
from kerasprefetch.model.training.runtime import Runtime
from kerasprefetch.model.training.steps import Step

_STOP_FLAGS = {"train": "stop_training", "test": "stop_evaluating", "predict": "stop_predicting"}


class Loop:
    """Runs the steps of one epoch at a time.

    Args:
        model: The model.
        runtime: Gives the model's current runtime, which a callback replaces by compiling.
        kind: "train", "test" or "predict".
        feed: The data.
        limit: The number of steps of an epoch. `None` is all the data, however much that is now.
    """

    def __init__(
        self,
        model: keras.Model,
        runtime: Callable[[], Runtime],
        kind: str,
        feed: Feed,
        limit: int | None,
    ) -> None:
        self.kind, self.feed, self._limit = kind, feed, limit
        self._model, self._runtime, self._epochs = model, runtime, 0
        self._cluster = feed.preparation.cluster
        # A worker that has run out of batches keeps stepping on empty ones until all have.
        self._sync_end_of_data = (
            self._cluster.num_workers > 1
            and kind != "predict"
            and not isinstance(feed, DistributedFeed)
        )
        self._latest: tuple[Runtime, Any, Step] | None = None
        self._step(feed.spec)  # Callbacks expect the variables to exist.

    @property
    def size(self) -> int | None:
        """The number of steps of an epoch, if it is known."""
        return self._limit or self.feed.size

    def epoch(
        self, callbacks: keras.callbacks.CallbackList, keep: Callable[[Any], Any] | None = None
    ) -> Any:
        """Runs an epoch, and gives the last logs. `keep` turns each call's result into logs."""
        model, feed, limit = self._model, self.feed, self._limit
        feed.begin_epoch(limit)
        hooks = StepHooks(callbacks, self.kind, feed.size)
        fresh = feed.iterator is None or limit is None
        if fresh:
            self._start_pass()
        done, logs, whole_pass = 0, {}, False
        while done != limit:
            wanted = min(model.steps_per_execution, limit - done if limit else tf.int32.max)
            ran, result = self._run(wanted, functools.partial(hooks.begin, done))
            if ran:
                done, logs = done + ran, keep(result) if keep else result
                hooks.end(done - 1, logs)
            if ran < wanted:
                feed.close()
                if whole_pass := bool(done or fresh):
                    self._report_end(done)
                    break
                self._start_pass()
                fresh = True
            elif getattr(model, _STOP_FLAGS[self.kind]):
                break
        hooks.flush()
        if feed.preparation.row_filter:
            feed.preparation.row_filter.check(whole_pass)
        feed.end_epoch()
        self._epochs += 1
        return logs

    def _start_pass(self) -> None:
        if self.feed.preparation.row_filter:
            self.feed.preparation.row_filter.start_pass()
        self.feed.start_pass()

    def _run(self, limit: int, begin: Callable[[], None]) -> tuple[int, Any]:
        """Calls `begin`, runs up to `limit` steps, and gives their number and their result."""
        if self._model.steps_per_execution > 1 and self._can_loop_in_graph():
            begin()
            done, logs = self._step(self.feed.spec).run_many(self.feed.iterator, tf.constant(limit))
            return int(done), logs
        results: list[Any] = []
        while len(results) < limit and (batch := self._next()):
            if not results:
                begin()
            results.append(self._step(batch[0]).run(*batch[1]))
        if self.kind == "predict":
            return len(results), [shard for shards in results for shard in shards]
        return len(results), results[-1] if results else None

    def _can_loop_in_graph(self) -> bool:
        # Replicas exchange slices in collectives, which cannot change their shape within one call.
        return (
            isinstance(self.feed, DatasetFeed)
            and self._cluster.num_replicas == 1
            and self.kind != "predict"
            and not (self._model.run_eagerly or self._runtime().batch_size)
        )

    def _next(self) -> tuple[Any, list[tf.Tensor]] | None:
        """The specs of one shard of the next step, and the tensors of all."""
        tensors, spec = self.feed.next(), self.feed.spec
        if self._sync_end_of_data and self._cluster.any(tensors is not None) and tensors is None:
            tensors = nests.flatten([batches.empty(spec)] * self._cluster.num_local)
        if tensors is None:
            return None
        if self._runtime().batch_size and self._cluster.num_replicas == 1:
            # Layers may count on the declared size, whether or not the dataset promises it.
            size = int(batches.count(nests.unflatten(spec, tensors)))
            spec = batches.with_count(spec, size) if size == self._runtime().batch_size else spec
        return spec, tensors

    def _step(self, spec: Any) -> Step:
        runtime, latest = self._runtime(), self._latest
        if latest is None or latest[0] is not runtime or latest[1] is not spec:
            changing = isinstance(self.feed, StreamFeed)
            step = runtime.step(self.kind, spec, self.feed.preparation.cut, changing=changing)
            self._latest = latest = (runtime, spec, step)
        return latest[2]

    def _report_end(self, done: int) -> None:
        if not done and not self._epochs:
            raise ValueError("The data must hold at least one batch. Received none.")
        if not done or self._limit is not None:
            warnings.warn(
                f"Your input ran out of data after {done} steps. Use `dataset.repeat()`, or a "
                "source that can be read again.",
                stacklevel=4,
            )
