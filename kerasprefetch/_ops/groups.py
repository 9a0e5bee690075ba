"""Running a function on the rows of each length in turn, which needs no padding at all."""

from collections.abc import Callable, Sequence

import tensorflow as tf

from kerasprefetch._ops import padding, rows


def map_by_length(
    fn: Callable[[list[tf.Tensor], tf.Tensor], list[tf.Tensor]],
    inputs: Sequence[tf.RaggedTensor],
    specs: Sequence[tf.TensorSpec],
    included: tf.Tensor,
) -> list[tf.RaggedTensor]:
    """The rows of each result of `fn`, in the order of the inputs' rows.

    Args:
        fn: From a dense `[rows, length, ...]` tensor for each input, and the indices of those
            rows, to a list of such tensors.
        inputs: Tensors with one ragged axis.
        specs: The spec of the flat values of each result.
        included: Which rows to run. The others are empty in the results.
    """
    first = inputs[0]
    filled = tf.where(included)[:, 0]
    lengths = tf.stack([tf.cast(x.row_lengths(), tf.int64) for x in inputs], axis=1)
    group = tf.zeros_like(filled)
    for column in tf.unstack(tf.gather(lengths, filled), axis=1):
        keys, group = tf.unique(column * 2**32 + group, tf.int64)

    def collector(spec: tf.TensorSpec) -> tf.TensorArray:
        array = tf.TensorArray(
            spec.dtype, tf.size(keys) + 1, element_shape=spec.shape, infer_shape=False
        )
        # An array of no elements cannot be joined.
        return array.write(0, tf.zeros([0, *spec.shape[1:]], spec.dtype))

    def step(i: tf.Tensor, values: list, owners: list) -> tuple[tf.Tensor, list, list]:
        members = tf.boolean_mask(filled, group == tf.cast(i, tf.int64))
        blocks = []
        for x, length in zip(inputs, tf.unstack(lengths[members[0]]), strict=True):
            starts = tf.cast(tf.gather(x.row_splits, members), tf.int64)
            blocks.append(tf.gather(x.values, starts[:, None] + tf.range(length)))
        values, owners = list(values), list(owners)
        for k, (result, spec) in enumerate(zip(fn(blocks, members), specs, strict=True)):
            owner = tf.repeat(members, tf.shape(result)[1])
            flat = tf.reshape(result, [tf.size(members) * tf.shape(result)[1], *spec.shape[1:]])
            values[k] = values[k].write(i + 1, tf.cast(flat, spec.dtype))
            owners[k] = owners[k].write(i + 1, owner)
        return i + 1, values, owners

    start = (
        0,
        [*map(collector, specs)],
        [collector(tf.TensorSpec([None], tf.int64)) for _ in specs],
    )
    _, values, owners = tf.while_loop(lambda i, *_: i < tf.size(keys), step, start)
    return [_in_order(v.concat(), o.concat(), first) for v, o in zip(values, owners, strict=True)]


def _in_order(values: tf.Tensor, owners: tf.Tensor, like: tf.RaggedTensor) -> tf.RaggedTensor:
    ones = tf.ones_like(owners, like.row_splits.dtype)
    counts = tf.math.unsorted_segment_sum(ones, owners, like.nrows())
    ordered = tf.gather(values, tf.argsort(owners, stable=True))
    return rows.from_splits(ordered, padding.splits_of(counts))
