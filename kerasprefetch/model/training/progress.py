"""How far a `fit` has come, and getting back there in a new process."""

import random
import warnings
from collections.abc import Container
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from kerasprefetch._compat import containers
from kerasprefetch._embedding import ahead
from kerasprefetch._values import batches, nests
from kerasprefetch.callbacks import BackupAndRestore
from kerasprefetch.model.distribute.cluster import Cluster
from kerasprefetch.model.training.loop import Loop

# Up to this many batches of finished epochs are read again in full. Beyond that, each epoch is
# only started, which moves nearly every seeded shuffle on just as well.
MAX_REPLAYED_STEPS = 20_000


def find_backup(callbacks: Any) -> BackupAndRestore | None:
    given = keras.tree.flatten(getattr(callbacks, "callbacks", callbacks))
    return next((each for each in given if isinstance(each, BackupAndRestore)), None)


def shuffle_seed(model: keras.Model, backup: BackupAndRestore | None) -> int:
    """The seed for data in memory: the same on all workers, and the same after a restart."""
    stored = backup and backup.stored_progress()
    seed = tf.compat.v1.random.get_seed(None)[1]  # Set if TensorFlow's global seed is.
    seed = stored["seed"] if stored else random.getrandbits(31) if seed is None else seed
    cluster = Cluster(model.distribute_strategy)
    return int(cluster.from_chief(tf.constant(seed, tf.int64))) if cluster.num_workers > 1 else seed


class Progress:
    """The loops of one `fit`, and their position.

    Attributes:
        epoch: The epoch that is under way, or is to begin next.
    """

    def __init__(
        self,
        model: keras.Model,
        training: Loop,
        validation: Loop | None,
        validation_epochs: Container[int],
        first_epoch: int,
        seed: int,
    ) -> None:
        self.training, self.epoch = training, first_epoch
        self._model, self._first_epoch, self._seed = model, first_epoch, seed
        self._validation, self._validation_epochs = validation, validation_epochs
        self._cluster = training.feed.preparation.cluster
        self._metrics: list[Any] = []

    def validation(self, epoch: int) -> Loop | None:
        """The loop that validates `epoch`, if one does."""
        return self._validation if epoch + 1 in self._validation_epochs else None

    def reset_metrics(self) -> None:
        """Starts the metrics of an epoch: from zero, or from where a backup left them."""
        self._model.reset_metrics()
        stored, self._metrics = self._metrics, []
        variables = self._metric_variables() if stored else []
        if [np.shape(value) for value in stored] == [tuple(v.shape) for v in variables]:
            for variable, value in zip(variables, stored, strict=True):
                variable.assign(value)

    @property
    def is_chief(self) -> bool:
        return self._cluster.worker == 0

    @property
    def steps(self) -> int:
        return self.training.total

    def agree(self, number: int) -> bool:
        if self._cluster.num_workers == 1:
            return True
        return not self._cluster.any(int(self._cluster.from_chief(tf.constant(number))) != number)

    def snapshot(self) -> dict[str, Any]:
        step = self.training.done
        metrics = [] if step is None else self._metric_variables()
        return {
            "first_epoch": self._first_epoch,
            "epoch": self.epoch + (step is None),
            "step": step or 0,
            "steps": self.steps,
            "seed": self._seed,
            "latest_batch": self._fingerprint(),
            "metrics": [tf.convert_to_tensor(variable).numpy().tolist() for variable in metrics],
        }

    def resume(self, snapshot: dict[str, Any]) -> None:
        training, in_full = self.training, snapshot["steps"] <= MAX_REPLAYED_STEPS
        self._first_epoch, self.epoch = snapshot["first_epoch"], snapshot["epoch"]
        for epoch in range(self._first_epoch, self.epoch):
            training.skip_epoch(in_full)
            if validation := self.validation(epoch):  # It may share a shuffle with training.
                validation.skip_epoch(in_full)
                validation.feed.close()
        if snapshot["step"]:
            training.skip_steps(snapshot["step"])
            self._metrics = snapshot["metrics"]
        training.total = snapshot["steps"]
        if snapshot["latest_batch"] is not None and self._fingerprint() != snapshot["latest_batch"]:
            restarted = training.restart_epoch()
            self._metrics = [] if restarted else self._metrics
            warnings.warn(
                "The input pipeline cannot be replayed: it does not give the batches that it gave "
                f"before the backup. Epoch {self.epoch + 1} "
                f"{'starts again' if restarted else 'goes on with other batches'}, so some rows "
                "are trained on twice. Give each shuffle a `seed`, and keep the data as it was.",
                stacklevel=2,
            )

    def _metric_variables(self) -> list[keras.Variable]:
        tracker = containers.loss_tracker(self._model)
        variables = [*self._model.metrics_variables, *tracker.term_variables()]
        return list({id(variable): variable for variable in variables}.values())

    def _fingerprint(self) -> int | None:
        """A hash of the latest batch, however it was divided. `None` between two passes."""
        if self.training.feed.iterator is None or self.training.latest is None:
            return None
        spec, tensors = self.training.latest
        shards = ahead.without(nests.unflatten([spec] * self._cluster.num_local, tensors))
        total = tf.add_n([tf.reduce_sum(batches.row_hashes(shard) % 2**32) for shard in shards])
        return int(self._cluster.sum(total) if self._cluster.num_workers > 1 else total)
