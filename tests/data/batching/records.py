"""Elements with every kind of part, and the same elements in plain Python."""

import collections

import tensorflow as tf

Pair = collections.namedtuple("Pair", ["name", "nothing"])


def rows(lengths):
    """`(number, ids)` for each length, with ids that tell the number."""
    numbers = tf.data.Dataset.from_tensor_slices(tf.cast(lengths, tf.int64)).enumerate()
    return numbers.map(lambda number, length: (number, tf.fill([length], number + 1)))


def numbers(batches):
    """The numbers in each batch of `rows`."""
    return [batch[0].numpy().tolist() for batch in batches]


def every_kind(number, ids):
    n = tf.size(ids, tf.int64)
    letters = tf.ragged.range(number, number + tf.range(n) % 3, row_splits_dtype=tf.int32)
    return {
        "a_ids": ids,
        "dense": (tf.fill([n, number % 3], 0.5), tf.fill([2, n], True), tf.fill([n, 2], number)),
        "fixed": tf.cast([number, n], tf.int32),
        "letters": letters,
        "number": number,
        "pair": Pair(tf.strings.as_string(number), None),
        "sparse": tf.sparse.from_dense(ids),
        "words": tf.strings.as_string(ids),
    }


def expected(number, n):
    """`every_kind` of `rows`, as lists."""
    return {
        "a_ids": [number + 1] * n,
        "dense": ([[0.5] * (number % 3)] * n, [[True] * n] * 2, [[number] * 2] * n),
        "fixed": [number, n],
        "letters": [list(range(number, number + i % 3)) for i in range(n)],
        "number": number,
        "pair": Pair(b"%d" % number, None),
        "sparse": [number + 1] * n,
        "words": [b"%d" % (number + 1)] * n,
    }


def to_lists(part):
    if isinstance(part, tf.SparseTensor):
        part = tf.RaggedTensor.from_sparse(part)
    if isinstance(part, tf.RaggedTensor):
        return part.to_list()
    return None if part is None else part.numpy().tolist()


def unbatch(batch):
    """The elements of a batch of `every_kind`, as lists."""
    parts = [to_lists(part) for part in tf.nest.flatten(batch)]
    return [
        tf.nest.pack_sequence_as(batch, [part and part[row] for part in parts])
        for row in range(len(batch["number"]))
    ]


def changeable_rows():
    """A dataset like `rows`, and a variable with its lengths: one trace serves many examples."""
    lengths = tf.Variable([0], shape=[None])
    return tf.data.Dataset.range(1).flat_map(lambda _: rows(lengths)), lengths
