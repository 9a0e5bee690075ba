"""The thread that reads a pipeline into a bounded buffer, and the readers of that buffer."""

import atexit
import contextlib
import enum
import logging
import queue
import threading
import time
import weakref
from typing import Any

import tensorflow as tf

from kerasprefetch.data.staging.policy import Failure, Policy, describe

_logger = logging.getLogger("kerasprefetch")

# Each wait is short, so that Ctrl-C and cancellation are noticed.
_TURN_SECONDS = 0.05
_EXIT_SECONDS = 0.3
_LOGGED_IN_FULL = 5


class Signal(enum.Enum):
    """What a reader gets in place of an element."""

    NOT_YET = enum.auto()
    END = enum.auto()


class Pipeline:
    """A dataset, and how to read it in the background."""

    def __init__(
        self,
        dataset: tf.data.Dataset,
        capacity: int,
        policy: Policy,
        private_threads: int | None = None,
    ) -> None:
        options = tf.data.Options()
        # tf.data would add a buffer of its own, beyond `capacity`.
        options.experimental_optimization.inject_prefetch = False
        # A consumer that waits inside a graph holds a thread of the shared pool, perhaps the last.
        options.threading.private_threadpool_size = (
            private_threads or dataset.options().threading.private_threadpool_size or 0
        )
        self.dataset = dataset.with_options(options)
        self.capacity = capacity
        self.policy = policy
        self.ignored_count = 0
        self._lock = threading.Lock()

    def readers(self, count: int) -> list["Reader"]:
        """Readers that share one new pass over the dataset."""
        lease = _Lease(_Worker(self))
        return [Reader(lease) for _ in range(count)]

    def count_ignored(self) -> None:
        with self._lock:
            self.ignored_count += 1


class _Worker(threading.Thread):
    """One pass over a pipeline. It reads an element only when the buffer has room for it."""

    def __init__(self, pipeline: Pipeline) -> None:
        super().__init__(name=f"kerasprefetch: {pipeline.policy.label}", daemon=True)
        self.policy = pipeline.policy
        self._pipeline = pipeline
        self._buffer: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._taken: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._unstarted = threading.Lock()
        self._cancelled = False
        self._ignored = 0

    def take(self, seconds: float) -> Any:
        """An element, a `Failure` or a `Signal`, within `seconds`."""
        if self._unstarted.acquire(blocking=False):
            self.start()
        try:
            item = self._buffer.get(timeout=seconds)
        except queue.Empty:
            return Signal.NOT_YET
        if _is_last(item):
            self._buffer.put(item)  # For the other readers.
        else:
            self._taken.put(None)
        return item

    def cancel(self, seconds: float = _TURN_SECONDS) -> None:
        """Ends the pass after the read in progress, and waits `seconds` for that."""
        self._cancelled = True
        self._taken.put(None)
        if self.is_alive() and self is not threading.current_thread():
            self.join(seconds)

    def run(self) -> None:
        try:
            # Deleting an iterator can be slow, so it lives until the consumer has its last item.
            iterator = iter(self._pipeline.dataset)
            last = self._fill(iterator)
        except Exception as error:
            last = self.policy.failure(error, final=True)
        if self._ignored > _LOGGED_IN_FULL:
            _logger.warning("%s ignored %d errors in all.", self.policy.label, self._ignored)
        self._buffer.put(last)

    def _fill(self, iterator: tf.data.Iterator) -> Any:
        """Buffers every item but the last, which it returns."""
        room = self._pipeline.capacity
        while True:
            if room:
                room -= 1
            else:
                self._taken.get()
            item = self._read(iterator)
            if _is_last(item):
                return item
            self._buffer.put(item)

    def _read(self, iterator: tf.data.Iterator) -> Any:
        policy = self.policy
        in_a_row = 0
        while not self._cancelled:
            try:
                return next(iterator, Signal.END)
            except tf.errors.OpError as error:
                verdict = policy.verdict(error)
                if verdict == "close":
                    break
                if verdict == "raise":
                    return policy.failure(error, final=policy.errors_are_final)
                if in_a_row == policy.max_ignored_in_a_row:
                    remark = f"gave up after ignoring {in_a_row} errors in a row. The next: "
                    return policy.failure(error, remark, final=True)
                in_a_row += 1
                self._note_ignored(error)
        return Signal.END

    def _note_ignored(self, error: Exception) -> None:
        self._pipeline.count_ignored()
        self._ignored += 1
        is_power_of_two = self._ignored.bit_count() == 1
        if self._ignored <= _LOGGED_IN_FULL or is_power_of_two:
            _logger.warning(
                "%s ignored an error (%d so far): %s: %s",
                self.policy.label,
                self._ignored,
                type(error).__name__,
                describe(error).partition("\n")[0],
            )


def _is_last(item: Any) -> bool:
    return item is Signal.END or (type(item) is Failure and item.final)


class _Lease:
    """Keeps a worker going for as long as any reader holds it."""

    def __init__(self, worker: _Worker) -> None:
        self.worker = worker
        weakref.finalize(self, worker.cancel).atexit = False


class Reader:
    """One consumer's end of the buffer."""

    def __init__(self, lease: _Lease) -> None:
        self._lease = lease
        self._ended = False

    def poll(self, since: float) -> Any:
        """An element, a `Failure` or a `Signal`, for a consumer that began to wait at `since`."""
        if self._ended:
            return Signal.END
        worker = self._lease.worker
        timeout = worker.policy.timeout
        left = float("inf") if timeout is None else since + timeout - time.monotonic()
        item = worker.take(max(0.0, min(left, _TURN_SECONDS)))
        if item is Signal.NOT_YET and left <= _TURN_SECONDS:
            message = (
                f"{worker.policy.label}: no element came within `timeout`={timeout:g} seconds."
            )
            return Failure(tf.errors.DeadlineExceededError, message)
        if _is_last(item):
            self._ended = True
        return item


@atexit.register
def _cancel_all() -> None:
    # A thread that comes back from TensorFlow while Python shuts down can abort the process.
    workers = [thread for thread in threading.enumerate() if isinstance(thread, _Worker)]
    for worker in workers:
        worker.cancel(0)
    deadline = time.monotonic() + _EXIT_SECONDS
    with contextlib.suppress(KeyboardInterrupt):
        for worker in workers:
            worker.join(max(0.0, deadline - time.monotonic()))
