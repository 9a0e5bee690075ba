"""Embedding tables made small for serving: 8-bit values, and no rows of zeros."""

import numpy as np
import tensorflow as tf

_WORD = 32
_BLOCK = 1 << 14


class CompactTable:
    """A read-only copy of a table. Calling it with ids gives their rows, in float32.

    Pruning keeps, for each 32 rows, one 64-bit word: a bit for each row that is stored, and above
    them the number of stored rows before these. That finds a row in one gather for two bits a
    row, where a map from ids to positions would take 32.
    """

    def __init__(self, table: np.ndarray, name: str, quantize: bool, prune: bool) -> None:
        self._index = self._scales = None
        if prune and not (stored := np.asarray(table.any(axis=1))).all():
            self._index = _variable(_index_words(stored), "index")
            # Every dropped row reads position 0.
            kept = np.zeros((np.count_nonzero(stored) + 1, table.shape[1]), table.dtype)
            np.take(table, np.flatnonzero(stored), axis=0, out=kept[1:], mode="clip")
            table = kept
        if quantize:
            table, scales = _quantize(table, name)
            self._scales = _variable(scales, "scales")
        self._rows = _variable(table, "rows")

    def __call__(self, ids: tf.Tensor) -> tf.Tensor:
        if self._index is not None:
            ids = self._positions(tf.cast(ids, tf.int64))
        rows = tf.cast(tf.gather(self._rows, ids), tf.float32)
        return rows if self._scales is None else rows * tf.gather(self._scales, ids)[..., None]

    def _positions(self, ids: tf.Tensor) -> tf.Tensor:
        right, left, both = tf.bitwise.right_shift, tf.bitwise.left_shift, tf.bitwise.bitwise_and
        words = tf.gather(self._index, right(ids, 5))
        # The row's own bit becomes the sign, with only the bits of earlier rows below it.
        upto = left(words, 63 - both(ids, _WORD - 1))
        positions = right(words, _WORD) + tf.cast(tf.raw_ops.PopulationCount(x=upto), tf.int64)
        return both(positions, right(upto, 63))


def _variable(value: np.ndarray, name: str) -> tf.Variable:
    return tf.Variable(value, trainable=False, name=name)


def _index_words(stored: np.ndarray) -> np.ndarray:
    bits = np.pad(stored, (0, -len(stored) % _WORD)).reshape(-1, _WORD)
    counts = bits.sum(axis=1, dtype=np.int64)
    masks = np.packbits(bits, axis=1, bitorder="little").view("<u4")[:, 0]
    return (np.cumsum(counts) - counts) << _WORD | masks


def _quantize(table: np.ndarray, name: str) -> tuple[np.ndarray, np.ndarray]:
    values = np.empty(table.shape, np.int8)
    scales = np.empty(len(table), np.float32)
    # Blocks keep the temporaries in the cache, and far below the size of the table.
    for start in range(0, len(table), _BLOCK):
        rows = slice(start, start + _BLOCK)
        block = table[rows].astype(np.float32)
        scales[rows] = np.abs(block).max(axis=1) / 127
        if not np.isfinite(scales[rows]).all():
            raise ValueError(f'Cannot quantize layer "{name}": its table holds NaN or infinity.')
        block /= np.maximum(scales[rows], np.finfo(np.float32).tiny)[:, None]
        values[rows] = np.rint(block, out=block)
    return values, scales
