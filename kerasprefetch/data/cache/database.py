"""The SQLite file behind `Disk`: its format, and how to open it safely."""

import contextlib
import os
import sqlite3
import time
from pathlib import Path

FORMAT_VERSION = 1
FILE_NAME = "kerasprefetch-cache.sqlite"
BYTES_PER_ENTRY = 24
PAGE_BYTES = 4096
LOCK_SECONDS = 10.0

# The log goes before the database, so that a kill in between leaves no log without one.
_OWN_FILES = tuple(FILE_NAME + suffix for suffix in ("-wal", "-shm", "-journal", ""))
_SYSTEM_FILES = (".DS_Store", "lost+found")
# A larger number in the header is damage, not a later release.
_LAST_PLAUSIBLE_VERSION = 0xFFFF

_SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS entries
(id INTEGER PRIMARY KEY, checksum INTEGER, kind INTEGER, data BLOB);
CREATE TABLE IF NOT EXISTS usage AS SELECT 0 AS bytes;
CREATE TRIGGER IF NOT EXISTS added AFTER INSERT ON entries
BEGIN UPDATE usage SET bytes = bytes + length(new.data) + {BYTES_PER_ENTRY}; END;
CREATE TRIGGER IF NOT EXISTS removed AFTER DELETE ON entries
BEGIN UPDATE usage SET bytes = bytes - length(old.data) - {BYTES_PER_ENTRY}; END;
PRAGMA user_version = {FORMAT_VERSION};
COMMIT;
"""

# A damaged file can make SQLite ask for absurd amounts of memory, or quote bytes that are not
# text. A sound file can run out of memory too, so that error never counts as damage.
FAULTS = (sqlite3.Error, OSError, MemoryError, UnicodeDecodeError)


def is_damage(error: Exception) -> bool:
    """Whether `error`, one of `FAULTS`, is due to the file, and not the disk, memory or a lock."""
    if isinstance(error, sqlite3.OperationalError):
        signs = ("no such", "has no column", "values were supplied", "unsupported file", "decode")
        return any(sign in str(error) for sign in signs)
    return not isinstance(error, OSError | MemoryError | sqlite3.DataError)


def is_locked(error: BaseException) -> bool:
    return isinstance(error, sqlite3.OperationalError) and "locked" in str(error)


def refuse_if_foreign(folder: Path) -> None:
    """Raises `ValueError` unless `folder` is absent, empty or a cache of ours. Writes nothing."""
    if os.path.lexists(folder) and not folder.is_dir():
        raise ValueError(f'`path` must be a folder. Received: path="{folder}", which is a file')
    with contextlib.suppress(*FAULTS):
        names = sorted(set(os.listdir(folder)) - {*_OWN_FILES, *_SYSTEM_FILES})
        if others := [name for name in names if not name.startswith(".nfs")]:
            raise ValueError(
                f'`path` must be a cache, an empty folder or a new one. Received: path="{folder}", '
                f"which holds other files: {', '.join(others[:3])}"
            )
        with contextlib.closing(_connect(folder, "mode=ro&immutable=1")) as connection:
            _version(connection, folder)


def open_for_writing(folder: Path, max_bytes: int | None) -> sqlite3.Connection:
    """A connection to the cache in `folder`, which it creates if need be."""
    folder.mkdir(parents=True, exist_ok=True)
    deadline = time.monotonic() + LOCK_SECONDS
    while True:
        connection = _connect(folder, "mode=rwc")
        try:
            _prepare(connection, folder, max_bytes)
            return connection
        except BaseException as error:
            connection.close()
            # Of two processes that turn the log on at once, one fails without waiting.
            if not is_locked(error) or time.monotonic() > deadline:
                raise
            time.sleep(0.01)


def open_for_reading(folder: Path) -> sqlite3.Connection | None:
    """A connection that writes nothing, if the cache can be read at all."""
    # Without `immutable`, SQLite needs the log's files to exist already.
    for options in ("mode=ro", "mode=ro&immutable=1"):
        with contextlib.suppress(*FAULTS), contextlib.ExitStack() as stack:
            connection = stack.enter_context(contextlib.closing(_connect(folder, options)))
            if _version(connection, folder) == FORMAT_VERSION:
                stack.pop_all()
                return connection
    return None


def identity(folder: Path) -> int | None:
    """A number that changes when the file is replaced."""
    with contextlib.suppress(OSError):
        return (folder / FILE_NAME).stat().st_ino
    return None


def remove(folder: Path) -> None:
    for name in _OWN_FILES:
        (folder / name).unlink(missing_ok=True)


def _connect(folder: Path, options: str) -> sqlite3.Connection:
    uri = f"{(folder / FILE_NAME).as_uri()}?{options}"
    return sqlite3.connect(
        uri, timeout=LOCK_SECONDS, uri=True, isolation_level=None, check_same_thread=False
    )


def _version(connection: sqlite3.Connection, folder: Path) -> int:
    (version,) = connection.execute("PRAGMA user_version").fetchone()
    if not 0 <= version <= _LAST_PLAUSIBLE_VERSION:
        raise sqlite3.DatabaseError("the header is damaged")
    if version > FORMAT_VERSION:
        raise ValueError(
            f'The cache in "{folder}" has format version {version}, which is newer than the '
            f"{FORMAT_VERSION} of this release. Upgrade kerasprefetch, or use another folder."
        )
    return int(version)


def _prepare(connection: sqlite3.Connection, folder: Path, max_bytes: int | None) -> None:
    version = _version(connection, folder)
    log_pages = 1000 if max_bytes is None else min(1000, max(16, max_bytes // PAGE_BYTES // 16))
    # With a write-ahead log, a commit survives a kill without waiting for the disk.
    connection.executescript(f"""
        PRAGMA page_size = {PAGE_BYTES};
        PRAGMA journal_mode = WAL;
        PRAGMA synchronous = NORMAL;
        PRAGMA cell_size_check = ON;
        PRAGMA wal_autocheckpoint = {log_pages};
        PRAGMA journal_size_limit = {log_pages * PAGE_BYTES};
    """)
    if version == 0:
        connection.executescript(_SCHEMA)
