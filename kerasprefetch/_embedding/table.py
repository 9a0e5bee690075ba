"""The interface through which layers, optimizers and the export reach an embedding table."""

import abc
import contextlib
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from kerasprefetch._compat import tapes
from kerasprefetch._embedding import replicated
from kerasprefetch._ops import checks, replicas, slices


class Found(NamedTuple):
    """The rows that some ids name. `tf.gather(vectors, places)` has one vector per id.

    Attributes:
        ids: The distinct ids.
        places: For each id that was asked for, its position in `ids`.
        vectors: The row of each distinct id, in at least float32.
    """

    ids: tf.Tensor
    places: tf.Tensor
    vectors: tf.Tensor


class Shrink(NamedTuple):
    """How an export makes a table smaller. The fields are the arguments of `kp.export`."""

    quantize: bool = False
    prune: bool = False
    max_rows: int | None = None


class Table(abc.ABC):
    """A vector for each id, read at a cost that follows the ids and not the size of the table.

    A subclass has to implement `read` alone. Each distinct row is read once, so the gradient of a
    table is an `IndexedSlices` with no repeated index.
    """

    def __init__(self, num_rows: int, width: int, name: str) -> None:
        self.num_rows, self.width, self.name = num_rows, width, name
        self._thread = threading.local()

    @abc.abstractmethod
    def read(self, ids: tf.Tensor) -> tf.Tensor:
        """The rows of a vector of distinct, checked ids, in at least float32."""

    def check(self, ids: tf.Tensor, owner: str) -> tf.Tensor:
        """`ids` as `find` takes them. A bad one is an error that names `owner`."""
        return checks.ids_in_range(ids, self.num_rows, owner)

    def find(self, ids: tf.Tensor, training: bool = False) -> Found:
        """The rows of a vector of checked ids, which may repeat."""
        distinct, places = slices.unique(ids)
        return Found(distinct, places, self.read(distinct))

    def gather(self, ids: tf.Tensor) -> tf.Tensor:
        """One vector per id, for checked ids of any shape."""
        found = self.find(tf.reshape(ids, [-1]))
        return tf.gather(found.vectors, tf.reshape(found.places, tf.shape(ids)))

    def scores(
        self, queries: tf.Tensor, start: int | tf.Tensor = 0, stop: int | tf.Tensor | None = None
    ) -> tf.Tensor:
        """The product of each of `[batch, width]` queries with each row from `start` to `stop`."""
        vectors = self.read(tf.range(start, self.num_rows if stop is None else stop))
        return tf.matmul(tf.cast(queries, vectors.dtype), vectors, transpose_b=True)

    def penalty(
        self, regularizer: Callable[[tf.Tensor], tf.Tensor], found: Found, training: bool
    ) -> tf.Tensor:
        """`regularizer` of the distinct rows of the batch. It is the same on every replica."""
        # Workers do not predict in step with each other, so then they must not exchange anything.
        if replicas.count() == 1 or not (training or replicated.in_one_process()):
            return regularizer(found.vectors)
        return regularizer(self.read(slices.unique(replicated.join(found.ids))[0]))

    def usefulness(self, rows: np.ndarray) -> np.ndarray:
        """A score for each of `rows`. An export with `max_rows` keeps the highest."""
        return np.linalg.norm(self.read(tf.constant(rows)).numpy(), axis=1)

    def for_export(self, shrink: Shrink) -> "Table":
        """The read-only table that an export holds in the place of this one, or this one itself."""
        return self

    @property
    def current(self) -> "Table":
        """This table, or its stand-in while this thread traces an export."""
        return getattr(self._thread, "stand_in", self)

    @contextlib.contextmanager
    def replaced_by(self, stand_in: "Table") -> Iterator[None]:
        """Makes `stand_in` the `current` table for this thread alone."""
        self._thread.stand_in = stand_in
        try:
            yield
        finally:
            del self._thread.stand_in


@contextlib.contextmanager
def exporting(tables: Iterable[Table], shrink: Shrink) -> Iterator[list[Table]]:
    """Makes what this thread traces read `table.for_export(shrink)` in the place of each table.

    No trace of the live model is used or changed. The caller must keep the list of stand-ins until
    the export is written, because a graph refers to its variables weakly.
    """
    stand_ins = {table: table.for_export(shrink) for table in dict.fromkeys(tables)}
    with contextlib.ExitStack() as stack:
        for table, stand_in in stand_ins.items():
            stack.enter_context(table.replaced_by(stand_in))
        if any(table is not stand_in for table, stand_in in stand_ins.items()):
            stack.enter_context(tapes.fresh_traces())
        yield list(stand_ins.values())
