"""Ranking a catalogue: a softmax over some of its items, and the best of all of them."""

from collections.abc import Callable

import tensorflow as tf

from kerasprefetch._ops import rows

# Not minus infinity, which would give NaN gradients to a row that has no negative left.
_LEFT_OUT = -1e9
_ITEMS_PER_BLOCK = 2**14


def evenly_spaced(values: tf.Tensor, at_most: int, offset: tf.Tensor) -> tf.Tensor:
    """`at_most` of `values`, or all. If `offset` is uniform in [0, 1), each is as likely."""
    size = tf.size(values)
    count = tf.minimum(size, at_most)
    steps = tf.cast(tf.range(count), tf.float64) + tf.cast(offset, tf.float64)
    return tf.gather(values, tf.cast(steps * (size / count), tf.int32))


def quantiles(probabilities: tf.Tensor, count: int) -> tf.Tensor:
    """`count` ids, the same each time, that occur about as often as `probabilities` says."""
    totals = tf.cumsum(tf.cast(probabilities, tf.float64))
    return tf.searchsorted(totals, (tf.range(count, dtype=tf.float64) + 0.5) / count * totals[-1])


def cells_of(ids: tf.RaggedTensor, candidates: tf.Tensor) -> tf.Tensor:
    """The `(row, column)` of each of `ids` that is among the distinct `candidates`."""
    count = tf.size(candidates, tf.int64)
    columns = tf.unique(tf.concat([candidates, ids.values], 0), tf.int64)[1][count:]
    return _cells(rows.row_ids(ids.row_splits), columns, columns < count)


def _cells(row_ids: tf.Tensor, columns: tf.Tensor, keep: tf.Tensor) -> tf.Tensor:
    return tf.gather(tf.stack([row_ids, columns], axis=1), tf.where(keep)[:, 0])


def fill_cells(matrix: tf.Tensor, cells: tf.Tensor, value: float = _LEFT_OUT) -> tf.Tensor:
    """`matrix` with `value` in `cells`. The default keeps a logit out of a softmax."""
    values = tf.fill(tf.shape(cells)[:1], tf.constant(value, matrix.dtype))
    return tf.tensor_scatter_nd_update(matrix, cells, values)


def without_hits(offsets: tf.Tensor, columns: tf.Tensor) -> tf.Tensor:
    """`offsets` with the column `columns[i]`, if there is one, left out of row `i`."""
    columns = tf.cast(columns, tf.int64)
    num_rows, num_columns = tf.unstack(tf.shape(offsets, tf.int64))
    return fill_cells(offsets, _cells(tf.range(num_rows), columns, columns < num_columns))


def top_k(
    score: Callable[[tf.Tensor], tf.Tensor],
    num_items: int,
    k: int,
    exclude: tf.RaggedTensor | None,
) -> tuple[tf.Tensor, tf.Tensor]:
    """The ids and scores of each row's `k` best items. `score(ids)` gives `[batch, len(ids)]`.

    The catalogue is scored in blocks, so memory does not grow with it. Of equal scores, the lower
    id comes first. Where fewer than `k` items are left, the id is -1 and the score -inf.
    """
    block = max(_ITEMS_PER_BLOCK, k)
    if exclude is not None:
        owners, excluded = rows.row_ids(exclude.row_splits), tf.cast(exclude.values, tf.int64)

    def best_of(start: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        ids = tf.range(start, tf.minimum(start + block, num_items))
        scores = score(ids)
        if exclude is not None:
            inside = (excluded >= start) & (excluded < start + block)
            scores = fill_cells(scores, _cells(owners, excluded - start, inside), float("-inf"))
        scores, columns = tf.math.top_k(scores, tf.minimum(k, tf.size(ids)))
        return tf.cast(columns, tf.int64) + start, scores

    def add_block(start: tf.Tensor, ids: tf.Tensor, scores: tf.Tensor) -> tuple[tf.Tensor, ...]:
        more_ids, more_scores = best_of(start)
        scores, columns = tf.math.top_k(tf.concat([scores, more_scores], 1), k)
        return (
            start + block,
            tf.gather(tf.concat([ids, more_ids], 1), columns, batch_dims=1),
            scores,
        )

    ids, scores = best_of(tf.constant(0, tf.int64))
    shape = tf.TensorShape([None, k])
    if num_items > block:
        _, ids, scores = tf.while_loop(
            lambda start, *_: start < num_items,
            add_block,
            (tf.constant(block, tf.int64), *(tf.ensure_shape(x, shape) for x in (ids, scores))),
            shape_invariants=(tf.TensorShape([]), shape, shape),
            parallel_iterations=1,
        )
    ids = tf.where(scores == float("-inf"), tf.constant(-1, tf.int64), ids)
    return tf.ensure_shape(ids, shape), tf.ensure_shape(scores, shape)
