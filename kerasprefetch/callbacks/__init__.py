"""Callbacks for `kp.Model.fit`."""

from kerasprefetch.callbacks.backup_and_restore import BackupAndRestore

__all__ = ["BackupAndRestore"]
