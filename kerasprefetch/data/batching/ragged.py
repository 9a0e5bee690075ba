"""Batches of consecutive elements, with no padding."""

from typing import Any

import tensorflow as tf

from kerasprefetch import _validation
from kerasprefetch.data.batching import elements


def ragged_batch(batch_size: int, drop_remainder: bool = False) -> elements.Transform:
    """Batches consecutive elements: variable axes become ragged and fixed ones stay dense.

    Sparse parts stay sparse, `None` stays `None`, and all row splits come out as int64.

    Args:
        batch_size: The number of elements in a batch.
        drop_remainder: Whether to leave out a last batch that is smaller.

    Returns:
        A function for `dataset.apply`.

    >>> rows = tf.data.Dataset.range(4).map(lambda n: (tf.range(n), n))
    >>> ids, labels = next(iter(rows.apply(kp.data.ragged_batch(3))))
    >>> ids.to_list(), labels.numpy().tolist()
    ([[], [0], [0, 1]], [0, 1, 2])
    """
    batch_size = _validation.integer("batch_size", batch_size)
    drop_remainder = _validation.one_of("drop_remainder", drop_remainder, (False, True))

    def apply(dataset: tf.data.Dataset) -> tf.data.Dataset:
        elements.check_parts("ragged_batch", dataset)
        if any(map(_misdeclared, tf.nest.flatten(dataset.element_spec))):
            dataset = elements.map_elements(dataset, lambda e: elements.map_parts(_redeclare, e))
        parts = tf.nest.flatten(dataset.element_spec)
        # Stock `ragged_batch` calls a function for each element, even with nothing to convert.
        if any(isinstance(p, tf.TensorSpec) and elements.variable_axes(p) for p in parts):
            dataset = dataset.ragged_batch(batch_size, bool(drop_remainder))
        else:
            dataset = dataset.batch(batch_size, bool(drop_remainder))
        if any(isinstance(p, tf.RaggedTensorSpec) for p in tf.nest.flatten(dataset.element_spec)):
            # This also joins the rows here, and not in the thread that takes the batch.
            dataset = elements.map_elements(dataset, lambda b: elements.map_parts(_widen, b))
        return dataset

    return apply


def _misdeclared(spec: Any) -> bool:
    """Whether a ragged spec is really a fixed tensor, or has variable axes in its flat values."""
    if not isinstance(spec, tf.RaggedTensorSpec):
        return False
    fixed = spec.ragged_rank <= 0 and spec.shape.is_fully_defined()
    return fixed or bool(elements.variable_axes(spec, spec.ragged_rank + 1))


def _redeclare(part: Any) -> Any:
    return elements.ragged_where_variable(part) if isinstance(part, tf.RaggedTensor) else part


def _widen(part: Any) -> Any:
    return part.with_row_splits_dtype(tf.int64) if isinstance(part, tf.RaggedTensor) else part
