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


def gather(source: tf.Variable | tf.Tensor, rows: tf.Tensor) -> tf.Tensor:
    """`tf.gather` for a vector of rows."""
    plain_cpu = not (devices.on_gpu() or devices.exporting() or graphs.may_be_in_xla())
    if plain_cpu and isinstance(source, tf.Variable):
        # For rows that lie far apart, this op takes a quarter less time. XLA lacks it, and with
        # int32 indices it refuses a table of 2^31 values.
        return source.gather_nd(tf.expand_dims(tf.cast(rows, tf.int64), 1))
    return tf.gather(source, rows)


def read(variable: tf.Variable, rows: tf.Tensor | None) -> tf.Tensor:
    return variable.read_value() if rows is None else gather(replicas.own_copy(variable), rows)


def write(variable: tf.Variable, rows: tf.Tensor | None, values: tf.Tensor) -> tf.Tensor:
    """Stores `values` and returns them."""
    if rows is None:
        variable.assign(values)
    else:
        # This copies rows as bytes. With a gather before it, it is twice as fast as `scatter_sub`.
        variable.scatter_update(tf.IndexedSlices(values, rows))
    return values
