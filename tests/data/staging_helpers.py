"""What the tests of staging, placement and caching share."""

import time

import tensorflow as tf

DEADLINE = 30


def mixed(i):
    """An element of dense, ragged, sparse, string and `None` parts that depends on `i`."""
    lengths = tf.stack([i % 3, 0, 2])
    values = tf.range(tf.reduce_sum(lengths)) + i
    ragged = tf.RaggedTensor.from_row_lengths(values, lengths)
    return {
        "dense": tf.cast(i, tf.float32) * tf.ones([2]),
        "ragged": ragged,
        "nested": tf.RaggedTensor.from_row_lengths(ragged, [1, 2]).with_row_splits_dtype(tf.int32),
        "words": ragged.with_values(tf.strings.as_string(values)),
        "pair": (ragged.to_sparse(), None),
        "text": tf.strings.as_string(i) + b"\xff\x00",
    }


def plain(element):
    """`element` as lists, with the kind and dtype of each part."""

    def convert(part):
        if part is None:
            return None
        if isinstance(part, tf.RaggedTensor):
            return ["ragged", part.dtype, part.row_splits.dtype, part.to_list()]
        if isinstance(part, tf.SparseTensor):
            return ["sparse", *map(convert, (part.indices, part.values, part.dense_shape))]
        value = part.numpy()
        return [part.dtype, part.shape, value if isinstance(value, bytes) else value.tolist()]

    return tf.nest.map_structure(convert, element)


def listed(dataset):
    return [plain(element) for element in dataset]


def integers(dataset):
    return [int(element) for element in dataset]


def in_python(effect):
    """A function for `map` that returns its integer, after `effect` has run on it in Python."""

    def run(i):
        effect(int(i))
        return i

    return lambda i: tf.ensure_shape(tf.numpy_function(run, [i], i.dtype), [])


def eventually(condition):
    deadline = time.monotonic() + DEADLINE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)
