"""Sparse gradients, and reading and writing just their rows. Rows of `None` mean all of them."""

from typing import Any

import tensorflow as tf

from kerasprefetch._ops import replicas


class Divisible(tf.IndexedSlices):
    """Slices with the `/` by which Keras undoes `loss_scale_factor`."""

    @classmethod
    def of(cls, gradient: Any) -> Any:
        if not isinstance(gradient, tf.IndexedSlices):
            return gradient
        return cls(gradient.values, gradient.indices, gradient.dense_shape)

    def __truediv__(self, divisor: float) -> tf.IndexedSlices:
        return tf.IndexedSlices(self.values / divisor, self.indices, self.dense_shape)


def merge(gradient: tf.IndexedSlices) -> tf.IndexedSlices:
    """`gradient` with the values of a repeated index added up."""
    if _known_distinct(gradient.indices):
        return gradient
    indices, places = tf.unique(gradient.indices)
    values = tf.math.unsorted_segment_sum(gradient.values, places, tf.size(indices))
    return tf.IndexedSlices(values, indices, gradient.dense_shape)


def split(gradient: tf.Tensor | tf.IndexedSlices) -> tuple[tf.Tensor | None, tf.Tensor]:
    """The distinct rows that `gradient` touches, and its values there."""
    if not isinstance(gradient, tf.IndexedSlices):
        return None, gradient
    gradient = merge(gradient)
    return gradient.indices, gradient.values


def read(variable: tf.Variable, rows: tf.Tensor | None) -> tf.Tensor:
    return variable.read_value() if rows is None else tf.gather(replicas.own_copy(variable), rows)


def write(variable: tf.Variable, rows: tf.Tensor | None, values: tf.Tensor) -> tf.Tensor:
    """Stores `values` and returns them."""
    if rows is None:
        variable.assign(values)
    else:
        # This copies rows as bytes. With a gather before it, it is twice as fast as `scatter_sub`.
        variable.scatter_update(tf.IndexedSlices(values, rows))
    return values


def _known_distinct(indices: tf.Tensor) -> bool:
    """Whether the graph shows that `indices` came straight from `tf.unique`, as our tables' do."""
    if not tf.is_symbolic_tensor(indices):
        return False
    while indices.op.type in ("Identity", "Reshape"):
        indices = indices.op.inputs[0]
    return indices.op.type == "Unique" and indices.value_index == 0
