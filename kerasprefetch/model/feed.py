"""The end of the input pipeline: this process's rows, for each replica, past the model's front."""

import threading
from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from kerasprefetch._compat import training as _compat
from kerasprefetch._values import batches as batches_
from kerasprefetch._values import nests
from kerasprefetch.data.device import placement, prefetch_to_device
from kerasprefetch.model.cluster import Cluster, RowFilter
from kerasprefetch.model.sources import Source

_Policy = tf.data.experimental.AutoShardPolicy
# Enough to keep preparing text while the step is being traced. The tuner would start at one.
_TEXT_BATCHES_AHEAD = 32


class Feed:
    """Yields, for each step, the plain tensors of one share for each local replica.

    Args:
        source: The batches.
        cluster: The replicas.
        shard: Whether the workers divide the rows between them, and keep in step.
        front: What to apply to the `x` of each share.
        weigh: What makes the weights of a batch from its labels and weights.

    Attributes:
        spec: The specs of one share, `(x, y, sample_weight)` less what is absent.
        votes: Whether this worker must go on, with no rows, while another has some.
    """

    def __init__(
        self,
        source: Source,
        cluster: Cluster,
        shard: bool,
        front: Callable[[Any], Any] | None = None,
        weigh: Callable[[Any, Any], Any] | None = None,
    ) -> None:
        self.source, self.size = source, source.size
        self.iterator: Any = None
        self.votes = False
        self._cluster, self._front, self._weigh = cluster, front, weigh
        self._filter: RowFilter | None = None
        self._dataset = dataset = source.dataset
        self.distributed = isinstance(dataset, tf.distribute.DistributedDataset)
        if self.distributed:
            if weigh:
                raise ValueError("`class_weight` needs a dataset that is not yet distributed.")
            self.spec = batches_.open_batch(_compat.replica_spec(dataset.element_spec))
            return

        device = placement(dataset)
        if shard and cluster.num_workers > 1:
            self.votes, dataset = True, self._shard(dataset)
        text = any(part.dtype == tf.string for part in nests.flatten(dataset.element_spec))
        ahead = _TEXT_BATCHES_AHEAD if front and text else tf.data.AUTOTUNE
        prepare = tf.autograph.experimental.do_not_convert(self._prepare)
        calls = tf.data.AUTOTUNE if front else None
        dataset = dataset.map(prepare, num_parallel_calls=calls, deterministic=calls and True)
        # A strategy places each share itself.
        target = device if device and cluster.num_replicas == 1 else "CPU:0"
        self._dataset = dataset.apply(prefetch_to_device(target, ahead))

    def _shard(self, dataset: tf.data.Dataset) -> tf.data.Dataset:
        policy = dataset.options().experimental_distribute.auto_shard_policy
        if policy in (_Policy.AUTO, _Policy.DATA):
            self._filter = RowFilter(self._cluster)
            return dataset
        self.size = None
        if policy == _Policy.OFF:
            return dataset
        return _compat.auto_shard_dataset(dataset, self._cluster.num_workers, self._cluster.worker)

    def _prepare(self, *parts: Any) -> tuple[tf.Tensor, ...]:
        element = parts if type(self.source.dataset.element_spec) is tuple else parts[0]
        batch = keras.utils.unpack_x_y_sample_weight(element)
        if not batches_.parts_with_rows(batch):
            raise ValueError(
                "The dataset must yield batches: apply `kp.data.ragged_batch`. "
                f"Received elements of {self.source.dataset.element_spec}"
            )
        if self._filter:
            batch = self._filter(batch)
        shares = []
        for x, y, weights in self._cluster.shares(batch):
            x = self._front(x) if self._front else x
            weights = self._weigh(y, weights) if self._weigh else weights
            share = (x, y, weights)[: 3 if weights is not None else len(parts)]
            shares.append(share if type(element) is tuple else x)
        self.spec = batches_.spec_of(shares[0])
        # Plain tensors cross into the step faster than boxed ragged ones.
        return tuple(nests.flatten(shares))

    def start_pass(self) -> None:
        """Goes back to the first batch."""
        self.close()
        if self._filter:
            self._filter.start_pass()
        self.iterator = iter(self._dataset)

    def end_pass(self) -> None:
        """Notes that every batch has been read."""
        self.close()
        if self._filter:
            self._filter.check_pass()

    def close(self) -> None:
        """Frees the threads and buffers of the pass."""
        held, self.iterator = [self.iterator], None
        if held[0] is not None:
            # Deleting an iterator often waits for tf.data's tuner to wake up, which can take as
            # long again as the pass did.
            threading.Thread(target=held.clear).start()

    def next(self) -> Any:
        """The tensors of the next step, or `None` at the end."""
        if self.votes:
            more, tensors = fetch(self.iterator, self.spec, self._cluster, self.votes)
            return tensors() if more else None
        batch = next(self.iterator, None)
        if batch is not None and self.distributed:
            return nests.flatten(self._cluster.strategy.experimental_local_results(batch))
        return batch


def fetch(
    iterator: Any, spec: Any, cluster: Cluster, votes: bool
) -> tuple[tf.Tensor, Callable[[], Any]]:
    """Whether there is another step, and a function that gives its tensors."""
    optional = iterator.get_next_as_optional()
    more = optional.has_value()
    if not votes:
        return more, optional.get_value

    def tensors() -> Any:
        nothing = tuple(nests.flatten([batches_.empty(spec)] * cluster.num_local))
        return tf.cond(more, optional.get_value, lambda: nothing)

    return cluster.sum(tf.cast(more, tf.float32)) > 0, tensors
