"""Reducing a ragged axis."""

from typing import Any

import keras
import tensorflow as tf

from kerasprefetch import _validation
from kerasprefetch._ops import rows, segments
from kerasprefetch.layers import base


@base.register
class RaggedPooling(base.RaggedLayer):
    """Reduces the innermost ragged axis. An empty row gives zeros.

    On a dense tensor that axis is the last one of its mask. Without a mask, and on a sparse
    tensor, it is the one before the features, or axis 1 of a matrix.

    Args:
        combiner: `"sum"`, `"mean"`, `"sqrtn"` (the sum over the root of the count), `"max"`,
            `"min"`, `"first"` or `"last"`.

    >>> kp.layers.RaggedPooling("max")(tf.ragged.constant([[-1.0, -2.0], []])).numpy().tolist()
    [-1.0, 0.0]
    """

    stageable = True
    arguments = ("combiner",)

    def __init__(self, combiner: str = "mean", **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.combiner = _validation.one_of("combiner", combiner, segments.COMBINERS)

    def compute_output_spec(self, x: Any, mask: Any = None) -> keras.KerasTensor:
        self.check(x, "rows of numbers", ["float", "int"], min_rank=2)
        shape = base.sequence_shape(x, mask)
        axis = max(i for i, size in enumerate(shape) if size is None)
        return base.symbolic((*shape[:axis], *shape[axis + 1 :]), self.compute_dtype)

    def call(self, x: rows.AnyTensor, mask: tf.Tensor | None = None) -> rows.Rows:
        self.check(x, "rows of numbers", ["float", "int"], min_rank=2)
        x = rows.sequences(x, mask)
        inner = rows.innermost(x)
        values = inner.values if x.dtype.is_floating else tf.cast(inner.values, self.dtype)
        pooled = segments.reduce(values, inner.row_splits, self.combiner)
        return rows.with_reduced(x, tf.cast(pooled, self.compute_dtype))
