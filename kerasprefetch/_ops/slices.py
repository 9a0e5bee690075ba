"""Sparse gradients, and reading and writing just their rows. Rows of `None` mean all of them."""

from typing import Any

import tensorflow as tf

from kerasprefetch._compat import graphs
from kerasprefetch._ops import devices, replicas


class Divisible(tf.IndexedSlices):
    """Slices with the `/` by which Keras undoes `loss_scale_factor`."""

    @classmethod
    def of(cls, gradient: Any) -> Any:
        if not isinstance(gradient, tf.IndexedSlices) or isinstance(gradient, cls):
            return gradient
        return cls(gradient.values, gradient.indices, gradient.dense_shape)

    def __truediv__(self, divisor: float) -> tf.IndexedSlices:
        return type(self)(self.values / divisor, self.indices, self.dense_shape)


class Distinct(Divisible):
    """Slices in which no index repeats. Adding two of them up gives ordinary slices."""


def unique(ids: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """The distinct `ids`, and the position of each id among them."""
    # int32 positions are a quarter faster on a CPU, but most of their GPU kernels run on the host.
    return tuple(tf.unique(ids, tf.int64 if devices.on_gpu() else tf.int32))


def merge(gradient: tf.IndexedSlices) -> Distinct:
    """`gradient` with the values of a repeated index added up."""
    if isinstance(gradient, Distinct):
        return gradient
    indices, places = unique(gradient.indices)
    values = tf.math.unsorted_segment_sum(gradient.values, places, tf.size(indices))
    return Distinct(values, indices, gradient.dense_shape)


def split(gradient: tf.Tensor | tf.IndexedSlices) -> tuple[tf.Tensor | None, tf.Tensor]:
    """The distinct rows that `gradient` touches, and its values there."""
    if not isinstance(gradient, tf.IndexedSlices):
        return None, gradient
    gradient = merge(gradient)
    return gradient.indices, gradient.values


def read(variable: tf.Variable, rows: tf.Tensor | None) -> tf.Tensor:
    """The values of `rows`, for uses that need no gradient."""
    if rows is None:
        return variable.read_value()
    source = replicas.own_copy(variable)
    if devices.on_gpu() or graphs.may_be_in_xla() or not isinstance(source, tf.Variable):
        return tf.gather(source, rows)
    # For rows that lie far apart, this op takes a quarter less time. But XLA lacks it, its gradient
    # can fail across a `tf.function`, and with int32 indices it refuses a table of 2^31 values.
    return source.gather_nd(tf.expand_dims(tf.cast(rows, tf.int64), 1))


def write(variable: tf.Variable, rows: tf.Tensor | None, values: tf.Tensor) -> tf.Tensor:
    """Stores `values` and returns them."""
    if rows is None:
        variable.assign(values)
    else:
        # This copies rows as bytes. With a gather before it, it is twice as fast as `scatter_sub`.
        variable.scatter_update(tf.IndexedSlices(values, rows))
    return values
