"""The private TensorFlow names behind the sources."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from kerasprefetch._compat_batching import _OpDataset, _trace


def light_interleave(
    dataset: tf.data.Dataset, fn: Callable[[Any], tf.data.Dataset], cycle_length: int
) -> tf.data.Dataset:
    """`dataset.interleave`, whose function is not optimized anew for each iterator."""
    function, spec = _trace(fn, dataset.element_spec)
    return _OpDataset(
        tf.raw_ops.InterleaveDataset,
        dataset,
        spec.element_spec,
        function,
        cycle_length=cycle_length,
        block_length=1,
    )
