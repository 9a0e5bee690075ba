"""Tables whose ids are strings or int64 keys of any value, and their form in an export."""

import numpy as np
import tensorflow as tf

from kerasprefetch._embedding import compact
from kerasprefetch._embedding.table import Found, Shrink, Table
from kerasprefetch._ops import slices


def as_numbers(keys: tf.Tensor) -> tf.Tensor:
    """Checked keys as int64. A string gives its FarmHash modulo 2**63 - 1, a stored format."""
    return tf.strings.to_hash_bucket_fast(keys, 2**63 - 1) if keys.dtype == tf.string else keys


class KeyedTable(Table):
    """Base of the tables in which any key is valid, and one with no row reads as zeros."""

    def check(self, ids: tf.Tensor, owner: str) -> tf.Tensor:
        return ids if ids.dtype == tf.string else tf.cast(ids, tf.int64)

    def find(self, ids: tf.Tensor, training: bool = False) -> Found:
        distinct, places = slices.unique(as_numbers(ids))
        return Found(distinct, places, self.read(distinct))

    def scores(
        self, queries: tf.Tensor, start: int | tf.Tensor = 0, stop: int | tf.Tensor | None = None
    ) -> tf.Tensor:
        raise ValueError(
            f"DynamicEmbedding `{self.name}` has no fixed range of ids to score. "
            "Use a RaggedEmbedding."
        )


class FrozenTable(KeyedTable):
    """A read-only copy of `rows`, whose row `i` belongs to `keys[i]`.

    The keys are sorted and found by binary search, so an export needs nothing but variables.
    """

    def __init__(
        self,
        keys: np.ndarray,
        rows: Table,
        shrink: Shrink,
        hold: compact.Holder = compact.in_memory,
    ) -> None:
        super().__init__(rows.num_rows, rows.width, rows.name)
        kept = np.flatnonzero(compact.worth_keeping(rows, rows.read, len(keys), shrink))
        kept = kept[np.argsort(keys[kept])]
        # The first key stands for the row of zeros, and no key sorts before it.
        self._keys = compact.constant(np.r_[np.iinfo(np.int64).min, keys[kept]], "keys")
        self._rows = compact.StoredRows(rows, rows.read, kept, shrink.quantize, hold)

    def read(self, ids: tf.Tensor) -> tf.Tensor:
        # A gather from the variable itself would make each later read copy it.
        keys = self._keys.read_value()
        positions = tf.searchsorted(keys, ids, "right") - 1
        return self._rows.read(tf.where(tf.equal(tf.gather(keys, positions), ids), positions, 0))
