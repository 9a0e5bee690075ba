"""A callback that resumes training after the process was killed."""

import os
from typing import Any, Literal, Protocol

import keras

from kerasprefetch import _validation
from kerasprefetch.callbacks import backups


class Progress(Protocol):
    """What the callback needs of a running `fit`. Every worker makes the same calls."""

    @property
    def is_chief(self) -> bool: ...

    @property
    def steps(self) -> int:
        """The number of steps so far, over all epochs."""

    def agree(self, number: int) -> bool:
        """Waits for all workers, and says whether they have passed the same number."""

    def snapshot(self) -> dict[str, Any]:
        """How far training has come, as JSON values."""

    def resume(self, snapshot: dict[str, Any]) -> None:
        """Moves on to where `snapshot` was taken."""


class BackupAndRestore(keras.callbacks.Callback):
    """Backs up a `kp.Model` while it trains, and resumes from the backup when `fit` runs again.

    A kill at any moment leaves a usable backup. It holds the weights, the optimizer's state, the
    running metrics and the position in the data, so training resumes within an epoch and ends as
    if it had not stopped. For that the pipeline must give the same batches in the new process:
    give each shuffle a `seed`. If it does not, a warning says so, and the epoch starts again.

    Args:
        backup_dir: A folder for this job alone. All workers must see it.
        save_freq: `"epoch"`, or a number of steps. The end of each epoch is backed up either way.
        delete_checkpoint: Whether to remove the backup when training has finished.

    Example:
        >>> model = kp.models.text_classifier(2, width=2)
        >>> backup = kp.callbacks.BackupAndRestore("backup", save_freq=1000)
        >>> history = model.fit(["fine", "dull"], [1, 0], callbacks=[backup], verbose=0)
    """

    def __init__(
        self,
        backup_dir: str | os.PathLike[str],
        save_freq: int | Literal["epoch"] = "epoch",
        *,
        delete_checkpoint: bool = True,
    ) -> None:
        super().__init__()
        if not isinstance(backup_dir, (str, os.PathLike)) or not os.fspath(backup_dir):
            raise _validation.bad_argument("backup_dir", "the path of a folder", backup_dir)
        self.backup_dir = os.fspath(backup_dir)
        self.save_freq = save_freq
        self.delete_checkpoint = delete_checkpoint
        self._every = None if save_freq == "epoch" else _validation.integer("save_freq", save_freq)
        self._attached: Progress | None = None
        self._number = self._saved_steps = 0

    def stored_progress(self) -> dict[str, Any] | None:
        backup = backups.latest(self.backup_dir)
        return backup.state["progress"] if backup else None

    def attach(self, progress: Progress) -> None:
        self._attached = progress

    @property
    def _progress(self) -> Progress:
        if self._attached is None:
            raise ValueError(
                "`kp.callbacks.BackupAndRestore` needs the `fit` of a `kp.Model`. To wrap another "
                "functional model, write `kp.Model(model.inputs, model.outputs)`."
            )
        return self._attached

    def on_train_begin(self, logs: dict[str, Any] | None = None) -> None:
        progress, backup = self._progress, backups.latest(self.backup_dir)
        self._number = backup.number if backup else 0
        if not progress.agree(self._number):
            raise ValueError(
                f"The workers find different backups in {self.backup_dir}. `backup_dir` must be "
                "on a file system that all of them share."
            )
        if backup:
            backups.restore(backup, self.model)
            progress.resume(backup.state["progress"])
        self._saved_steps = progress.steps

    def on_train_batch_end(self, batch: int, logs: dict[str, Any] | None = None) -> None:
        if self._every and self._progress.steps >= self._saved_steps + self._every:
            self._save()

    def on_epoch_end(self, epoch: int, logs: dict[str, Any] | None = None) -> None:
        self._save()

    def on_train_end(self, logs: dict[str, Any] | None = None) -> None:
        if self.delete_checkpoint and self._progress.is_chief:
            backups.remove(self.backup_dir)
        self._progress.agree(self._number)

    def _save(self) -> None:
        progress, number = self._progress, self._number + 1
        folder, snapshot = backups.folder_of(self.backup_dir, number), progress.snapshot()
        if progress.is_chief:
            backups.remove(self.backup_dir, keep=self._number)  # What a kill left unfinished.
        progress.agree(number)
        backups.write(folder, self.model, progress.is_chief)
        progress.agree(number)
        if progress.is_chief:
            backups.commit(folder, self.model, snapshot)
            backups.remove(self.backup_dir, keep=number)
        self._number, self._saved_steps = number, progress.steps
