"""Dividing the rows of a dataset that all workers read."""

import warnings
from typing import Any

import numpy as np
import tensorflow as tf

from kerasprefetch._values import batches
from kerasprefetch.model.distribute.cluster import Cluster

_SAMPLE_SIZE = 256
# Hashes are cut down to this, so that their sums do not overflow.
_HASH_RANGE = 2**24


class RowFilter:
    """Gives each row to exactly one worker, and notices if the workers read different rows.

    The owner follows from a row's content, not from its position, so the workers need not
    shuffle or bucket alike. If they do, their rows add up to the one-device batch.
    """

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._checksum = 0
        # The rows with the smallest hashes are a random sample on which the workers can agree.
        self._sample = np.zeros(0, np.int64)

    def own_rows(self, batch: Any, hashes: tf.Tensor) -> Any:
        own = hashes % self._cluster.num_workers == self._cluster.worker
        return batches.take(batch, tf.where(own)[:, 0])

    def note(self, hashes: tf.Tensor) -> None:
        """Takes in the hashes of a batch that has reached the step."""
        self._checksum += int(np.sum(hashes.numpy() % _HASH_RANGE))
        self._sample = np.union1d(self._sample, hashes.numpy())[:_SAMPLE_SIZE]

    def check(self, whole_pass: bool) -> None:
        """Warns if the workers have read different rows. Every worker calls this, each epoch."""
        if whole_pass:
            own = tf.constant(self._checksum, tf.int64)
            differ = bool(self._cluster.from_chief(own) != own)
        else:
            # Workers that shuffle differently stop at different rows, but have most in common.
            sample = np.resize(self._sample, _SAMPLE_SIZE)
            differ = np.isin(self._cluster.from_chief(sample), sample).mean() < 0.5
        if self._cluster.any(differ):
            warnings.warn(
                "The workers' datasets hold different rows, so some were skipped or repeated. If "
                "each worker reads data of its own, set the dataset's option "
                "`experimental_distribute.auto_shard_policy` to `AutoShardPolicy.OFF`. If they "
                "shuffle the same data and stop within it, give them the same seed.",
                stacklevel=2,
            )

    def start_pass(self) -> None:
        self._checksum, self._sample = 0, self._sample[:0]
