"""Nested Python lists to a `RaggedTensor`."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import tensorflow as tf

from kerasprefetch import _validation
from kerasprefetch._values import convert, lists

MAX_DEPTH = 32


def from_lists(
    rows: Iterable[Any],
    dtype: Any = None,
    *,
    ragged_rank: int | None = None,
    row_splits_dtype: Any = tf.int64,
) -> tf.RaggedTensor:
    """Makes a `RaggedTensor` of nested lists: a fast `tf.ragged.constant`.

    Args:
        rows: Lists, tuples or NumPy arrays of strings or numbers, all nested equally deep, at
            most 32 levels.
        dtype: The type of the values. By default that of the NumPy arrays, or else `tf.string`,
            `tf.bool`, `tf.int32` (`tf.int64` if a value needs it) or `tf.float32`. A value that
            an integer type cannot hold is an error.
        ragged_rank: The number of ragged axes; deeper ones must have one size. By default all
            but the first are ragged. Give it where every row may be empty.
        row_splits_dtype: `tf.int64` or `tf.int32`.

    Returns:
        A `RaggedTensor` with one row for each of `rows`.

    >>> kp.data.from_lists([[3, 1], [], [4]])
    <tf.RaggedTensor [[3, 1], [], [4]]>
    """
    ragged_rank = _validation.optional_integer("ragged_rank", ragged_rank)
    _validation.one_of("row_splits_dtype", tf.as_dtype(row_splits_dtype), (tf.int64, tf.int32))
    if isinstance(rows, (str, bytes, dict)) or not isinstance(rows, Iterable):
        raise _validation.bad_argument("rows", "a list of lists", rows)
    demand = "`rows` must be a list of lists, nested equally deep"
    flat = lists.flatten(list(lists.as_column(rows)), demand, max_depth=MAX_DEPTH)
    depth = len(flat.lengths) - 1
    if len(flat.values) and not depth:
        raise _validation.bad_argument("rows", "a list of lists", rows)
    ragged_rank = ragged_rank or max(depth, 1)
    if len(flat.values) and ragged_rank > depth:
        raise _validation.bad_argument("ragged_rank", f"at most {depth}", ragged_rank)
    if ragged_rank < lists.ragged_rank_of(flat):
        expected = "large enough to cover every axis whose lengths differ"
        raise _validation.bad_argument("ragged_rank", expected, ragged_rank)

    dtype = tf.as_dtype(dtype if dtype is not None else lists.dtype_of(flat.values) or tf.float32)
    demand = f"`rows` must hold values of type {dtype.name}"
    array = lists.to_array(flat, dtype, demand, any_number=True)
    array = lists.shape_values(array, flat, [None] * (depth - ragged_rank))
    lengths = [*flat.lengths[1:], *[np.zeros(0, np.int64)] * ragged_rank][:ragged_rank]
    return convert.from_lengths(array, dtype, lengths).with_row_splits_dtype(row_splits_dtype)
