"""Pooling with learnt weights."""

from typing import Any

import keras
import tensorflow as tf

from kerasprefetch import _validation
from kerasprefetch._ops import rows, segments
from kerasprefetch.layers import base, convert


@base.register
class AttentionPooling(base.RaggedLayer):
    """A weighted mean of the vectors along the innermost ragged axis. An empty row gives zeros.

    The weights are the softmax, within each row, of `tanh(x @ kernel + bias) @ query`.

    Args:
        units: The width of the scoring layer. By default that of the vectors.

    >>> vectors = tf.ragged.constant([[[1.0, 2.0]], []], ragged_rank=1)
    >>> kp.layers.AttentionPooling()(vectors).numpy().tolist()
    [[1.0, 2.0], [0.0, 0.0]]
    """

    arguments = ("units",)

    def __init__(self, units: int | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.units = _validation.optional_integer("units", units)

    def build(self, input_shape: base.Shape) -> None:
        if len(input_shape) < 3 or input_shape[-1] is None:
            raise ValueError(
                f"{self.title} takes rows of vectors of a fixed width, [batch, (tokens), width]. "
                f"Received: shape={input_shape}"
            )
        width = input_shape[-1]
        units = self.units or width
        self.kernel = self.add_weight(name="kernel", shape=(width, units))
        self.bias = self.add_weight(name="bias", shape=(units,), initializer="zeros")
        self.query = self.add_weight(name="query", shape=(units, 1))

    def compute_output_spec(self, x: Any, mask: Any = None) -> keras.KerasTensor:
        self.check(x, "rows of vectors", ["float"], min_rank=3)
        shape = base.sequence_shape(x, mask)
        axis = convert.ragged_axis(shape)
        return base.symbolic((*shape[:axis], *shape[axis + 1 :]), self.compute_dtype)

    def call(self, x: rows.AnyTensor, mask: tf.Tensor | None = None) -> rows.Rows:
        self.check(x, "rows of vectors", ["float"], min_rank=3)
        x = rows.sequences(x, mask)
        inner = rows.innermost(x)
        dtype = tf.float64 if self.variable_dtype == "float64" else tf.float32
        vectors, kernel, bias, query = (
            tf.cast(part, dtype) for part in (inner.values, self.kernel, self.bias, self.query)
        )
        scores = tf.tanh(vectors @ kernel + bias) @ query
        highest = tf.stop_gradient(segments.reduce(scores, inner.row_splits, "max"))
        weights = tf.exp(scores - tf.gather(highest, rows.row_ids(inner.row_splits)))
        pooled = tf.math.divide_no_nan(
            segments.reduce(vectors * weights, inner.row_splits, "sum"),
            segments.reduce(weights, inner.row_splits, "sum"),
        )
        return rows.with_reduced(x, tf.cast(pooled, self.compute_dtype))
