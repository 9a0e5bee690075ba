"""Embedding tables made small for serving: 8-bit values, and only the rows worth keeping."""

import weakref
from collections.abc import Callable

import numpy as np
import tensorflow as tf

from kerasprefetch._embedding import blocks
from kerasprefetch._embedding.table import Shrink, Table

_WORD = 32

Reader = Callable[[tf.Tensor], tf.Tensor]


class CompactTable(Table):
    """A read-only copy of a table. A row that was left out reads as zeros.

    To find the rows that are stored, it keeps one 64-bit word per 32 rows: a bit for each row that
    is stored, and above those the number of stored rows before these. That takes one gather and
    two bits per row, where a map from ids to positions would take 32.
    """

    def __init__(self, table: Table, shrink: Shrink) -> None:
        super().__init__(table.num_rows, table.width, table.name)
        stored = worth_keeping(table, table.read, table.num_rows, shrink)
        self._index = None if stored.all() else constant(_index_words(stored), "index")
        kept = None if self._index is None else np.flatnonzero(stored)
        self._rows = StoredRows(table, table.read, kept, shrink.quantize)

    def read(self, ids: tf.Tensor) -> tf.Tensor:
        return self._rows.read(ids if self._index is None else self._positions(ids))

    def _positions(self, ids: tf.Tensor) -> tf.Tensor:
        right, left, both = tf.bitwise.right_shift, tf.bitwise.left_shift, tf.bitwise.bitwise_and
        ids = tf.cast(ids, tf.int64)
        words = tf.gather(self._index, right(ids, 5))
        # The row's own bit becomes the sign, with only the bits of earlier rows below it.
        upto = left(words, 63 - both(ids, _WORD - 1))
        positions = right(words, _WORD) + tf.cast(tf.raw_ops.PopulationCount(x=upto), tf.int64)
        return both(positions, right(upto, 63))


class StoredRows:
    """A copy of what `read` gives for the rows of `table`, as floats or as int8 with a scale.

    With `kept`, position 0 holds zeros and position `i + 1` holds the row `kept[i]`. Without it,
    every row keeps its position.
    """

    def __init__(self, table: Table, read: Reader, kept: np.ndarray | None, quantize: bool) -> None:
        first, count = (0, table.num_rows) if kept is None else (1, len(kept))
        self._dtype = read(tf.zeros([0], tf.int64)).dtype
        dtype = tf.int8 if quantize else self._dtype
        values = tf.fill([first + count, table.width], tf.zeros([], dtype))
        scales = np.zeros(first + count if quantize else 0, np.float32)
        for span in blocks.spans(count, table.width):
            rows = np.arange(span.start, span.stop) if kept is None else kept[span]
            block = read(tf.constant(rows)).numpy()
            if quantize:
                block, scales[first:][span] = _quantize(block, table.name)
            places = tf.range(first + span.start, first + span.stop)
            tf.raw_ops.InplaceUpdate(x=values, i=places, v=block.astype(dtype.as_numpy_dtype))
        self._values = constant(values, "rows")
        self._scales = constant(scales, "scales") if quantize else None

    def read(self, positions: tf.Tensor) -> tf.Tensor:
        rows = tf.cast(tf.gather(self._values, positions), self._dtype)
        if self._scales is None:
            return rows
        return rows * tf.cast(tf.gather(self._scales, positions), self._dtype)[..., None]


def worth_keeping(table: Table, read: Reader, count: int, shrink: Shrink) -> np.ndarray:
    """For each of the first `count` rows of `table`, whether an export stores it."""
    stored = np.ones(count, bool)
    limit = count if shrink.max_rows is None else shrink.max_rows
    if shrink.prune or count > limit:
        for span in blocks.spans(count, table.width):
            stored[span] = read(tf.range(span.start, span.stop)).numpy().any(axis=1)
    if np.count_nonzero(stored) > limit:
        rows = np.flatnonzero(stored)
        spans = blocks.spans(len(rows), table.width)
        scores = np.concatenate([table.usefulness(rows[span]) for span in spans])
        stored[rows[np.argpartition(scores, len(rows) - limit - 1)[: len(rows) - limit]]] = False
    return stored


def constant(value: np.ndarray | tf.Tensor, name: str) -> tf.Variable:
    """A variable for an export, whose memory is freed when the variable is dropped."""
    variable = tf.Variable(value, trainable=False, name=name)
    # A `tf.function` of the live model may keep the export's trace, and so this handle.
    weakref.finalize(variable, _empty, variable.handle, variable.dtype).atexit = False
    return variable


def _empty(handle: tf.Tensor, dtype: tf.DType) -> None:
    with tf.init_scope():
        tf.raw_ops.AssignVariableOp(resource=handle, value=tf.zeros([0], dtype))


def _index_words(stored: np.ndarray) -> np.ndarray:
    bits = np.pad(stored, (0, -len(stored) % _WORD)).reshape(-1, _WORD)
    counts = bits.sum(axis=1, dtype=np.int64)
    masks = np.packbits(bits, axis=1, bitorder="little").view("<u4")[:, 0]
    return (np.cumsum(counts) - counts) << _WORD | masks


def _quantize(block: np.ndarray, name: str) -> tuple[np.ndarray, np.ndarray]:
    scales = (np.abs(block).max(axis=1) / 127).astype(np.float32)
    if not np.isfinite(scales).all():
        raise ValueError(f'Cannot quantize layer "{name}": its table holds NaN or infinity.')
    return np.rint(block / np.maximum(scales, np.finfo(np.float32).tiny)[:, None]), scales
