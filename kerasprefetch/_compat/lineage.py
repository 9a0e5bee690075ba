"""The private TensorFlow names that tell how a dataset was made."""

import tensorflow as tf


def inputs(dataset: tf.data.Dataset) -> list[tf.data.Dataset]:
    """The datasets that `dataset` reads."""
    return list(dataset._inputs())


def step(dataset: tf.data.Dataset) -> str:
    """The name of the last step of `dataset`, such as `"Batch"` or `"FlatMap"`."""
    return type(dataset).__name__.lstrip("_").removesuffix("V2").removesuffix("Dataset")
