"""Giving several tensors the same rows, so that their flat values line up."""

import functools
from collections.abc import Sequence

import tensorflow as tf

from kerasprefetch._ops import checks, padding, rows


def same_count(parts: Sequence[rows.Rows], owner: str) -> tf.Operation:
    """An op that fails unless all inputs of `owner` have the same number of rows."""
    return checks.same_count(parts, f"{owner}: the inputs")


def spread(x: rows.Rows, like: tf.RaggedTensor, owner: str) -> tf.RaggedTensor:
    """Repeats each item of `x`, which has fewer ragged axes than `like`, for each of its tokens."""
    outer = x.nested_row_splits if isinstance(x, tf.RaggedTensor) else ()
    pairs = zip(like.nested_row_splits, outer, strict=False)
    checked = [checks.same_splits(*pair, f"{owner}: the inputs") for pair in pairs]
    with tf.control_dependencies(checked or [same_count([like, x], owner)]):
        values = tf.identity(rows.flat_values(x))
    for splits in like.nested_row_splits[len(outer) :]:
        values = tf.gather(values, rows.row_ids(splits))
    return like.with_flat_values(values)


def broadcast(parts: Sequence[tf.RaggedTensor], owner: str) -> list[tf.RaggedTensor]:
    """`parts`, with one ragged axis, under one partition. A row of length 1 is repeated."""
    if all(x.row_splits is parts[0].row_splits for x in parts):
        return list(parts)
    lengths = [tf.cast(x.row_lengths(), tf.int64) for x in parts]
    common = functools.reduce(lambda a, b: tf.where(a == 1, b, a), lengths)
    fit = tf.stack([(own == common) | (own == 1) for own in lengths])
    common = checks.require(fit, [f"{owner}: the inputs differ in row lengths:", *lengths], common)
    splits = padding.splits_of(common)
    row, position = padding.coordinates(splits)
    splits = tf.cast(splits, parts[0].row_splits.dtype)
    results = []
    for x, own in zip(parts, lengths, strict=True):
        starts = tf.gather(tf.cast(x.row_splits, tf.int64), row)
        places = starts + tf.minimum(position, tf.gather(own, row) - 1)
        results.append(rows.from_splits(tf.gather(x.values, places), splits))
    return results
