"""Reading an embedding table, at a cost that follows the ids and not the table.

Each function reads every distinct row once, so the table's gradient is an `IndexedSlices` with no
repeated index. The ids have to be checked before they come here.
"""

import contextlib
import contextvars
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import tensorflow as tf

from kerasprefetch._ops import replicas, rows, segments

Reader = Callable[[tf.Tensor], tf.Tensor]

_readers: contextvars.ContextVar[Mapping[int, Reader]] = contextvars.ContextVar("readers")

# From 32 columns on, the sparse product takes a path that is four times as slow a column.
_MAX_COLUMNS = 31


@contextlib.contextmanager
def read_through(readers: Mapping[int, Reader]) -> Iterator[None]:
    """Makes `gather` call `readers[id(variable)](ids)`, so that an export can swap a table."""
    token = _readers.set(readers)
    try:
        yield
    finally:
        _readers.reset(token)


def gather(variable: tf.Variable, ids: tf.Tensor) -> tf.Tensor:
    """The rows `ids` of `variable`, in at least float32."""
    reader = _readers.get({}).get(id(variable))
    found = reader(ids) if reader else tf.gather(replicas.own_copy(variable), ids)
    return found if found.dtype == tf.float64 else tf.cast(found, tf.float32)


def lookup(variable: tf.Variable, ids: tf.Tensor) -> tf.Tensor:
    """A vector for each of a vector of `ids`."""
    distinct, places = tf.unique(ids)
    return _expand(gather(variable, distinct), places)


def bag(
    variable: tf.Variable,
    ids: tf.Tensor,
    splits: tf.Tensor,
    weights: tf.Tensor | None,
    combiner: str,
    keep: tf.Tensor | None = None,
) -> tf.Tensor:
    """The pooled vectors of each row of ids.

    Ids where `keep` is false add nothing to their row's sum, but still count in its divisor.
    """
    if weights is not None:
        weights = tf.cast(weights, tf.float64 if variable.dtype == tf.float64 else tf.float32)
    if combiner == "max":
        vectors = lookup(variable, ids)
        return segments.reduce(
            vectors if weights is None else vectors * weights[:, None], splits, "max"
        )

    totals = rows.lengths(splits)
    if weights is not None:
        totals = segments.reduce(weights**2 if combiner == "sqrtn" else weights, splits, "sum")
    columns = [rows.row_ids(splits), ids, *([] if weights is None else [weights])]
    if keep is not None:
        kept = tf.where(keep)[:, 0]
        columns = [tf.gather(column, kept) for column in columns]
    owners, ids, *factors = columns
    # With int32 places and a cast, this is a quarter faster than with int64 places.
    distinct, places = tf.unique(ids)
    # `tf.stack` would copy one number at a time; the halves of an int64 are a pair already.
    cells = tf.bitcast(tf.cast(places, tf.int64) * 2**32 + owners, tf.int32)
    shape = tf.stack([tf.size(totals, tf.int64), tf.size(distinct, tf.int64)])
    sums = _product(cells, shape, gather(variable, distinct), *factors)
    return segments.normalize(sums, totals, combiner)


@tf.custom_gradient
def _expand(vectors: tf.Tensor, places: tf.Tensor) -> tuple[tf.Tensor, Any]:
    """`tf.gather`, with a dense gradient: the stock one would warn when it is made dense."""

    def gradient(upstream: tf.Tensor) -> tuple[tf.Tensor, None]:
        upstream = tf.convert_to_tensor(upstream)
        return tf.math.unsorted_segment_sum(upstream, places, tf.shape(vectors)[0]), None

    return tf.gather(vectors, places), gradient


@tf.custom_gradient
def _product(
    cells: tf.Tensor, shape: tf.Tensor, vectors: tf.Tensor, *weights: tf.Tensor
) -> tuple[tf.Tensor, Any]:
    """A sparse matrix, of ones or `weights` in `cells`, times `vectors`.

    The stock gradient makes a vector for each cell even when there are no weights to learn.
    """
    values = weights[0] if weights else tf.ones(tf.shape(cells)[:1], vectors.dtype)

    def times(dense: tf.Tensor, adjoint: bool) -> tf.Tensor:
        width = vectors.shape[1]
        count = -(-width // _MAX_COLUMNS)
        sizes = [(width + i) // count for i in range(count)]
        blocks = [
            tf.raw_ops.SparseTensorDenseMatMul(
                a_indices=cells, a_values=values, a_shape=shape, b=block, adjoint_a=adjoint
            )
            for block in (tf.split(dense, sizes, axis=1) if count > 1 else [dense])
        ]
        return tf.concat(blocks, axis=1)

    def gradient(upstream: tf.Tensor) -> tuple[tf.Tensor | None, ...]:
        upstream = tf.convert_to_tensor(upstream)
        gradients = [None, None, times(upstream, adjoint=True)]
        if weights:
            products = tf.gather(upstream, cells[:, 0]) * tf.gather(vectors, cells[:, 1])
            gradients.append(tf.reduce_sum(products, axis=1))
        return tuple(gradients)

    return times(vectors, adjoint=False), gradient
