"""Nested Python lists to a `RaggedTensor`."""

import itertools
from collections.abc import Iterable
from typing import Any

import numpy as np
import tensorflow as tf

from kerasprefetch import _validation

MAX_DEPTH = 32

_ROWS = (list, tuple, range, np.ndarray)
_TEXT = (str, bytes)
_BOOLS = (bool, np.bool_)
_INTEGERS = (int, np.integer)
_FLOATS = (float, np.floating)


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
    if isinstance(rows, (*_TEXT, dict)) or not isinstance(rows, Iterable):
        raise _validation.bad_argument("rows", "a list of lists", rows)
    values, lengths = _flatten(list(rows))
    if len(values) and not lengths:
        raise _validation.bad_argument("rows", "a list of lists", rows)
    if ragged_rank is None:
        ragged_rank = max(len(lengths), 1)
    if len(values) and ragged_rank > len(lengths):
        raise _validation.bad_argument("ragged_rank", f"at most {len(lengths)}", ragged_rank)
    lengths += [np.zeros(0, np.int64)] * (ragged_rank - len(lengths))

    inner = lengths[ragged_rank:]
    if any(np.ptp(sizes) for sizes in inner):
        raise _validation.bad_argument(
            "ragged_rank", "large enough to cover every axis whose lengths differ", ragged_rank
        )
    result = _to_tensor(values, None if dtype is None else tf.as_dtype(dtype))
    if inner:
        result = tf.reshape(result, [len(inner[0]), *(sizes[0] for sizes in inner)])
    for sizes in reversed(lengths[:ragged_rank]):
        splits = tf.constant(np.concatenate([[0], np.cumsum(sizes)]), row_splits_dtype)
        result = tf.RaggedTensor.from_row_splits(result, splits, validate=False)
    return result


def _flatten(level: Any) -> tuple[Any, list[np.ndarray]]:
    """The innermost values, and the lengths of the lists at each depth."""
    # A list that holds itself would fill memory, a level at a time, before the limit was reached.
    first = level
    for _ in range(MAX_DEPTH):
        first = first[0] if isinstance(first, list | tuple) and first else None
    too_deep = isinstance(first, _ROWS)
    lengths: list[np.ndarray] = []
    while len(level):
        if isinstance(level, np.ndarray) and level.dtype != object:
            kinds = {np.ndarray if level.ndim > 1 else level.dtype.type}
        else:
            kinds = set(map(type, level))
        nested = [issubclass(kind, _ROWS) for kind in kinds]
        if not any(nested):
            break
        if not all(nested):
            stray = next(item for item in level if not isinstance(item, _ROWS))
            raise ValueError(
                f"`rows` must be nested equally deep everywhere. Received: {stray!r:.80} "
                f"beside lists, at depth {len(lengths) + 1}"
            )
        if too_deep or len(lengths) + 1 == MAX_DEPTH:
            raise ValueError(f"`rows` must be nested at most {MAX_DEPTH} deep.")
        lengths.append(np.fromiter(map(len, level), np.int64, len(level)))
        if kinds == {np.ndarray} and len({(a.dtype, a.shape[1:]) for a in level}) == 1:
            level = np.concatenate(level)
        else:
            level = list(itertools.chain.from_iterable(level))
    return level, lengths


def _to_tensor(values: Any, dtype: tf.DType | None) -> tf.Tensor:
    if not len(values):
        typed = isinstance(values, np.ndarray) and values.dtype.kind in "biuf"
        return tf.zeros([0], dtype or (values.dtype if typed else tf.float32))
    typed = isinstance(values, np.ndarray) and values.dtype != object
    kinds = {values.dtype.type} if typed else set(map(type, values))
    if all(issubclass(kind, _TEXT) for kind in kinds) and dtype in (None, tf.string):
        return tf.constant(np.asarray(values, object), tf.string)
    numeric = all(issubclass(kind, _BOOLS + _INTEGERS + _FLOATS) for kind in kinds)
    if not numeric or dtype == tf.string:
        wanted = "only strings or only numbers" if dtype is None else f"values of type {dtype.name}"
        found = ", ".join(sorted(kind.__name__ for kind in kinds))
        raise ValueError(f"`rows` must hold {wanted}. Received: values of type {found}")

    if dtype is None and all(issubclass(kind, np.generic) for kind in kinds):
        return tf.constant(np.asarray(values))
    has_floats = any(issubclass(kind, _FLOATS) for kind in kinds)
    if dtype is None and has_floats:
        dtype = tf.float32
    if dtype is None and all(issubclass(kind, _BOOLS) for kind in kinds):
        dtype = tf.bool
    if dtype is not None and not (dtype.is_integer or dtype.is_bool):
        return tf.constant(np.asarray(values, dtype.as_numpy_dtype))

    try:
        wide = np.asarray(values, None if typed or has_floats else _widest(dtype))
    except OverflowError as error:
        raise ValueError(f"`rows` holds an integer that is out of range: {error}") from None
    with np.errstate(invalid="ignore"):
        narrow = wide.astype((dtype or tf.int32).as_numpy_dtype)
    changed = narrow != wide
    if not changed.any():
        return tf.constant(narrow)
    if dtype is None:
        return tf.constant(wide)
    raise ValueError(f"`rows` must hold values of type {dtype.name}. Received: {wide[changed][0]}")


def _widest(dtype: tf.DType | None) -> type:
    return np.uint64 if dtype == tf.uint64 else np.int64
