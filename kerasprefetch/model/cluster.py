"""What the workers of one training job must agree on: their rows, their ends, their state."""

import warnings
from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from kerasprefetch._compat import training as _compat
from kerasprefetch._values import batches as batches_
from kerasprefetch.model import eager

_WRITERS = (
    keras.callbacks.BackupAndRestore,
    keras.callbacks.CSVLogger,
    keras.callbacks.ModelCheckpoint,
    keras.callbacks.TensorBoard,
)
# Hashes are cut down to this, so that their sums do not overflow.
_HASH_RANGE = 2**24


class Cluster:
    """The replicas that a strategy trains with: those of this process, and those of the others."""

    def __init__(self, strategy: tf.distribute.Strategy) -> None:
        self.strategy = strategy
        self.worker, self.num_workers = _compat.workers_of(strategy)
        self.num_replicas = strategy.num_replicas_in_sync
        self.num_local = self.num_replicas // self.num_workers

    def sum(self, value: tf.Tensor) -> tf.Tensor:
        """The sum over the workers of a value that each of them holds once."""
        each = self.strategy.experimental_distribute_values_from_function(
            lambda context: (
                tf.zeros_like(value) if context.replica_id_in_sync_group % self.num_local else value
            )
        )
        return self.strategy.reduce("SUM", each, axis=None)

    def from_chief(self, value: Any) -> tf.Tensor:
        """The chief's `value`."""
        return self.sum(tf.zeros_like(value) if self.worker else tf.convert_to_tensor(value))

    def own_callbacks(self, callbacks: Any) -> list[keras.callbacks.Callback]:
        """`callbacks`, without those that write files unless this is the chief."""
        callbacks = keras.tree.flatten(callbacks) if callbacks else []
        return [each for each in callbacks if not (self.worker and isinstance(each, _WRITERS))]

    def resume(self, model: keras.Model, epoch: int | None) -> int | None:
        """If the chief restored a backup, hands its weights, optimizer state and epoch to all."""
        if self.num_workers == 1:
            return epoch
        agreed = int(self.from_chief(tf.constant(-1 if epoch is None else epoch, tf.int64)))
        if agreed < 0:
            return None
        for variable in (*model.weights, *model.optimizer.variables):
            dtype = tf.as_dtype(variable.dtype)
            if dtype.is_floating or dtype.is_integer:
                value = tf.convert_to_tensor(variable)
                variable.assign(self.from_chief(value if dtype.is_floating else _wide(value)))
        return agreed

    def shares(self, batch: Any) -> Sequence[Any]:
        """`batch` cut into one run of rows for each replica of this process."""
        if self.num_local == 1:
            return [batch]
        total = batches_.count(batch)
        ends = [-(-total * index // self.num_local) for index in range(self.num_local + 1)]
        return [batches_.take(batch, tf.range(*ends[i : i + 2])) for i in range(self.num_local)]


def _wide(value: tf.Tensor) -> tf.Tensor:
    return tf.cast(value, tf.int64)


class RowFilter:
    """Gives each row of a dataset that all workers read to exactly one of them.

    The owner follows from a row's content, not from its position, so the workers need not
    shuffle or bucket alike. If they do, their rows add up to the one-device batch.
    """

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._checksum = eager.run(lambda: tf.Variable(0, dtype=tf.int64, trainable=False))

    def __call__(self, batch: Any) -> Any:
        hashes = _hash(tf.stack([_row_hashes(part) for part in batches_.parts_with_rows(batch)], 1))
        with tf.control_dependencies([self._checksum.assign_add(tf.reduce_sum(hashes))]):
            own = hashes % self._cluster.num_workers == self._cluster.worker
        return batches_.take(batch, tf.where(own)[:, 0])

    def start_pass(self) -> None:
        self._checksum.assign(0)

    def check_pass(self) -> None:
        """Warns if the workers have not, after all, read the same rows."""
        own = self._checksum.read_value()
        if self._cluster.sum(own) != own * self._cluster.num_workers:
            warnings.warn(
                "The workers' datasets hold different rows, so some were skipped or repeated. If "
                "each worker reads data of its own, set the dataset's option "
                "`experimental_distribute.auto_shard_policy` to `AutoShardPolicy.OFF`.",
                stacklevel=2,
            )


def _hash(values: tf.Tensor) -> tf.Tensor:
    """One hash for each entry of the first axis."""
    return tf.bitcast(tf.fingerprint(values), tf.int64) % _HASH_RANGE


def _row_hashes(part: Any) -> tf.Tensor:
    total = batches_.count(part)
    if isinstance(part, tf.SparseTensor):
        return tf.math.unsorted_segment_sum(_hash(part.values), part.indices[:, 0], total)
    if isinstance(part, tf.RaggedTensor):
        return tf.math.unsorted_segment_sum(_row_hashes(part.values), part.value_rowids(), total)
    if part.shape[1:].is_fully_defined():
        return _hash(part)
    # The amount of padding depends on the batch, so the usual padding values do not count.
    values = tf.reshape(part, [-1])
    if part.dtype == tf.string:
        real = values != ""
    else:
        numbers = tf.cast(values, tf.float64)
        real = (numbers != 0) & (numbers != -1)
    hashes = tf.reshape(_hash(values) * tf.cast(real, tf.int64), tf.shape(part))
    return tf.reduce_sum(hashes, axis=tf.range(1, tf.rank(part)))
