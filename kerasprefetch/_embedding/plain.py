"""The ordinary table: one Keras variable, of which every replica holds a copy."""

import weakref
from collections.abc import Callable
from typing import Any, Protocol

import keras
import numpy as np
import tensorflow as tf

from kerasprefetch._compat import tapes
from kerasprefetch._embedding import compact
from kerasprefetch._embedding.table import Found, Shrink, Table
from kerasprefetch._ops import replicas, slices


class RowOptimizer(Protocol):
    """What a table asks of the optimizers in `kp.optimizers`."""

    def row_usefulness(self, variable: keras.Variable, rows: tf.Tensor) -> tf.Tensor: ...


class PlainTable(Table):
    """A table whose row `i` is row `i` of `variable`."""

    def __init__(self, variable: keras.Variable, name: str) -> None:
        super().__init__(variable.shape[0], variable.shape[1], name)
        self.variable = variable
        self._optimizer: Callable[[], RowOptimizer | None] = lambda: None
        variable.table = self

    @staticmethod
    def of(variable: Any) -> "PlainTable | None":
        """The table that `variable` holds the rows of, if any."""
        return getattr(variable, "table", None)

    def attach(self, optimizer: RowOptimizer) -> None:
        """Tells the table which optimizer trains it."""
        self._optimizer = weakref.ref(optimizer)

    def read(self, ids: tf.Tensor) -> tf.Tensor:
        source = replicas.own_copy(self.variable.value)
        rows = tf.gather(source, ids)
        if isinstance(source, tf.Variable):  # In a stateless call it is a tensor.
            shape = tf.constant(source.shape.as_list(), ids.dtype)
            rows = tapes.with_gradient(
                rows, [source.handle], lambda dy: [slices.Distinct(dy, ids, shape)]
            )
        return rows if rows.dtype == tf.float64 else tf.cast(rows, tf.float32)

    def penalty(
        self, regularizer: Callable[[tf.Tensor], tf.Tensor], found: Found, training: bool
    ) -> tf.Tensor:
        # Workers do not predict in step with each other, so then they must not exchange anything.
        if replicas.count() == 1 or not (training or slices.in_one_process()):
            return regularizer(found.vectors)
        (ids,) = slices.from_all_replicas([found.ids])
        return regularizer(self.read(slices.unique(ids)[0]))

    def usefulness(self, rows: np.ndarray) -> np.ndarray:
        ids = tf.constant(rows)
        norms = tf.norm(PlainTable.read(self, ids), axis=1).numpy()
        optimizer = self._optimizer()
        if optimizer is None:
            return norms
        # The small constant leaves the norm to rank the rows that the optimizer has never moved.
        return norms * (np.sqrt(optimizer.row_usefulness(self.variable, ids)) + 1e-12)

    def for_export(self, shrink: Shrink) -> Table:
        return self if shrink == Shrink() else compact.CompactTable(self, shrink)
