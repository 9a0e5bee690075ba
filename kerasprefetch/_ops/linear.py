"""A matrix product for a number of rows that changes from step to step."""

import tensorflow as tf


def affine(x: tf.Tensor, kernel: tf.Tensor, bias: tf.Tensor | None) -> tf.Tensor:
    """`x @ kernel + bias`."""
    product = x @ kernel
    if bias is None:
        return product
    # oneDNN would fuse the two ops, and then spend milliseconds compiling a kernel for each new
    # number of tokens. An extra axis between them prevents that.
    return tf.squeeze(tf.expand_dims(product, 0) + bias, 0)
