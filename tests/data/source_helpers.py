"""Datasets and tensors as plain Python values."""

import tensorflow as tf


def plain(nest):
    def convert(value):
        if value is None:
            return None
        if isinstance(value, tf.SparseTensor):
            return [plain(part) for part in (value.indices, value.values, value.dense_shape)]
        if isinstance(value, tf.RaggedTensor):
            return value.to_list()
        array = value.numpy()
        return array if isinstance(array, bytes) else array.tolist()

    return tf.nest.map_structure(convert, nest)


def elements(dataset):
    return [plain(element) for element in dataset]


def columns(batches):
    """The batches of a dataset of dicts, joined."""
    joined = {name: [] for name in batches.element_spec}
    for batch in elements(batches):
        for name, values in batch.items():
            joined[name] += values
    return joined
