"""Which rows of a pool go into the same batch. A plan sees only the rows' lengths."""

import dataclasses
from typing import Protocol

import tensorflow as tf

_TIE_BREAKERS = 2**20


class Plan(Protocol):
    """A way to cut a pool into batches."""

    @property
    def batch_weight(self) -> int:
        """The size of a batch in the units of `weigh`, which tells when a pool is full."""

    def weigh(self, lengths: tf.Tensor) -> tf.Tensor:
        """How much of a pool these rows fill."""

    def cut(
        self, lengths: tf.Tensor, last: tf.Tensor, seed: tf.Tensor | None
    ) -> tuple[tf.RaggedTensor, tf.Tensor]:
        """The row numbers of each batch, and those that wait for the next pool (none if `last`)."""


@dataclasses.dataclass(frozen=True)
class Sorted:
    """Batches of one size, cut from the pool in order of length."""

    batch_weight: int

    def weigh(self, lengths: tf.Tensor) -> tf.Tensor:
        return tf.size(lengths, tf.int64)

    def cut(
        self, lengths: tf.Tensor, last: tf.Tensor, seed: tf.Tensor | None
    ) -> tuple[tf.RaggedTensor, tf.Tensor]:
        rows = tf.size(lengths, tf.int64)
        taken = tf.where(last, rows, rows - rows % self.batch_weight)
        order = _order(lengths[:taken], seed)
        starts = tf.range(0, taken, self.batch_weight, tf.int64)
        return tf.RaggedTensor.from_row_starts(order, starts, validate=False), tf.range(taken, rows)


@dataclasses.dataclass(frozen=True)
class Budget:
    """Batches whose rows times longest row is at most `batch_weight`; an empty row counts as 1."""

    batch_weight: int

    def weigh(self, lengths: tf.Tensor) -> tf.Tensor:
        return tf.reduce_sum(tf.clip_by_value(lengths, 1, self.batch_weight))

    def cut(
        self, lengths: tf.Tensor, last: tf.Tensor, seed: tf.Tensor | None
    ) -> tuple[tf.RaggedTensor, tf.Tensor]:
        rows = tf.size(lengths, tf.int64)
        order = _order(-lengths, seed)
        # Longest first, so the row that starts a batch says where the next batch starts.
        room = self.batch_weight // tf.maximum(tf.gather(lengths, order), 1)
        places = tf.range(rows)
        jumps = tf.concat([places + tf.clip_by_value(room, 1, rows - places), [rows]], 0)
        # Each round doubles both the known starts and the reach of a jump.
        starts, _ = tf.while_loop(
            lambda starts, _: starts[-1] < rows,
            lambda starts, jumps: (
                tf.concat([starts, tf.gather(jumps, starts)], 0),
                tf.gather(jumps, jumps),
            ),
            (tf.zeros([1], tf.int64), jumps),
            shape_invariants=(tf.TensorShape([None]), tf.TensorShape([None])),
        )
        batches = tf.RaggedTensor.from_row_starts(order, starts[starts < rows], validate=False)
        return batches, tf.zeros([0], tf.int64)


@dataclasses.dataclass(frozen=True)
class Buckets:
    """Classic buckets: rows keep their order, and a batch leaves as soon as it is full."""

    boundaries: tuple[int, ...]
    sizes: tuple[int, ...]

    @property
    def batch_weight(self) -> int:
        return min(self.sizes)

    def weigh(self, lengths: tf.Tensor) -> tf.Tensor:
        return tf.size(lengths, tf.int64)

    def cut(
        self, lengths: tf.Tensor, last: tf.Tensor, seed: tf.Tensor | None
    ) -> tuple[tf.RaggedTensor, tf.Tensor]:
        rows = tf.size(lengths, tf.int64)
        floors = tf.constant((0, *self.boundaries), tf.int64)
        buckets = tf.searchsorted(floors, lengths, "right", tf.int64) - 1
        order = _order(buckets, None)
        buckets = tf.gather(buckets, order)
        counts = tf.math.unsorted_segment_sum(tf.ones_like(buckets), buckets, len(self.sizes))
        place = tf.range(rows) - tf.gather(tf.cumsum(counts, exclusive=True), buckets)
        size = tf.gather(tf.constant(self.sizes, tf.int64), buckets)
        full = place < tf.gather(counts, buckets) // size * size
        leaves = full | last
        starts = tf.where((place % size == 0)[leaves])[:, 0]
        batches = tf.RaggedTensor.from_row_starts(order[leaves], starts, validate=False)
        filled_at = tf.where(tf.gather(full[leaves], starts), tf.reduce_max(batches, axis=1), rows)
        return tf.gather(batches, _order(filled_at, None)), order[~leaves]


def _order(keys: tf.Tensor, seed: tf.Tensor | None) -> tf.Tensor:
    """The order that sorts `keys`. Ties stay as they are, or with a `seed` are shuffled."""
    if seed is not None:
        # Otherwise a file sorted by class would give batches of one class.
        noise = tf.random.stateless_uniform(tf.shape(keys), seed, 0, _TIE_BREAKERS, tf.int64)
        keys = keys * _TIE_BREAKERS + noise
    return tf.cast(tf.argsort(keys, stable=True), tf.int64)
