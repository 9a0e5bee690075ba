"""Puts a finished export in its place in one step, so that no reader sees half of it."""

import ctypes
import errno
import os
import re
import shutil
import sys
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Literal

from kerasprefetch import _validation

Version = int | Literal["next"] | None

_GRAPHS = ("saved_model.pb", "saved_model.pbtxt")
_PARTS = {*_GRAPHS, "assets", "assets.extra", "debug", "variables"}
_PARTS |= {"fingerprint.pb", "keras_metadata.pb"}
_OCCUPIED = (errno.ENOTEMPTY, errno.EEXIST, errno.ENOTDIR)
_AT_FDCWD, _RENAME_EXCHANGE = -100, 2


def local_path(path: str | os.PathLike[str]) -> Path:
    """`path` as a `Path`. A bucket cannot rename a folder in one step."""
    text = os.fspath(path) if isinstance(path, (str, os.PathLike)) else None
    if not text or re.match(r"\w+://", text):
        raise _validation.bad_argument("path", "a folder on a local file system", path)
    return Path(text)


def versions(base: Path) -> dict[int, Path]:
    """The entries of `base` that TensorFlow Serving takes for versions."""
    entries = base.iterdir() if base.is_dir() else ()
    return {int(entry.name): entry for entry in entries if re.fullmatch("[0-9]+", entry.name)}


def check_version(version: Version) -> Version:
    """`version`, if it is `None`, "next" or a number that TensorFlow Serving can parse."""
    if version is None or version == "next":
        return version
    if isinstance(version, bool) or not hasattr(version, "__index__") or not 0 <= version < 2**63:
        raise _validation.bad_argument("version", 'an integer of at least 0, or "next"', version)
    return int(version)


def _is_saved_model(folder: Path) -> bool:
    return any((folder / name).is_file() for name in _GRAPHS)


def check_target(path: Path, version: Version) -> None:
    """Refuses a place where an export would destroy or hide something else."""
    if version is not None and _is_saved_model(path):
        raise FileExistsError(
            f"{path} is a SavedModel, so it cannot hold versions. Leave out `version`, or choose "
            "another folder."
        )
    target = path if version in (None, "next") else path / str(version)
    for place in (path, target):
        if place.exists() and not place.is_dir():
            raise FileExistsError(f"Refusing to overwrite {place}, which is not a SavedModel.")
    if (
        version != "next"
        and target.exists()
        and any(target.iterdir())
        and not _is_saved_model(target)
    ):
        hint = ' To add a version to it, pass `version="next"`.' if versions(target) else ""
        raise FileExistsError(f"Refusing to overwrite {target}, which is not a SavedModel.{hint}")


def publish(path: Path, version: Version, write: Callable[[Path], None]) -> Path:
    """Has `write` fill a hidden folder, and renames it to its place, which is returned."""
    target = path if version is None else path / str(version)
    # Beside the real folder, since a rename cannot cross file systems.
    real = path.resolve() / "next" if version == "next" else target.resolve()
    # The name is not a number, so a server that watches the parent passes over it.
    draft = real.with_name(f".{real.name[:64]}.{uuid.uuid4().hex}.tmp")
    draft.mkdir(parents=True)
    try:
        write(draft)
        if version == "next":
            return _claim_next(draft, path)
        if not _rename_if_free(draft, real):
            check_target(path, version)
            _keep_other_files(real, draft)
            _swap(draft, real)
        return target
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _rename_if_free(source: Path, target: Path) -> bool:
    try:
        source.rename(target)
    except OSError as error:
        if error.errno in _OCCUPIED:
            return False
        raise
    return True


def _claim_next(draft: Path, base: Path) -> Path:
    number = 0
    while True:
        # Of two exporters that pick one number, the second one's rename fails.
        number = max([number, *versions(base)]) + 1
        if _rename_if_free(draft, base / str(number)):
            return base / str(number)


def _keep_other_files(old: Path, draft: Path) -> None:
    """Carries over what the user keeps beside the old model."""
    for entry in old.iterdir():
        if entry.name in _PARTS:
            continue
        if entry.is_dir() and not entry.is_symlink():
            shutil.copytree(entry, draft / entry.name, symlinks=True)
        else:
            shutil.copy2(entry, draft / entry.name, follow_symlinks=False)


def _exchange(first: Path, second: Path) -> bool:
    """Swaps two folders in one step, where the kernel and the file system can."""
    rename = getattr(ctypes.CDLL(None), "renameat2", None) if sys.platform == "linux" else None
    arguments = (_AT_FDCWD, os.fsencode(first), _AT_FDCWD, os.fsencode(second), _RENAME_EXCHANGE)
    return rename is not None and rename(*arguments) == 0


def _swap(draft: Path, target: Path) -> None:
    if _exchange(draft, target):
        return
    aside = draft.with_suffix(".old")
    target.rename(aside)
    try:
        draft.rename(target)
    except BaseException:
        aside.rename(target)
        raise
    aside.rename(draft)
