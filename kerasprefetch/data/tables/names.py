"""Finding the columns that the user asks for."""

import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any

from kerasprefetch import _validation

Wanted = dict[str, str | int]


def wanted(columns: Any) -> Wanted | None:
    """The argument `columns`, as a dict from each key of the result to a name or position."""
    if columns is None:
        return None
    entries = [columns] if isinstance(columns, str) else columns
    pairs = []
    if isinstance(entries, Mapping):
        pairs = list(entries.items())
    elif isinstance(entries, Sequence):
        pairs = [(unnamed(entry) if type(entry) is int else entry, entry) for entry in entries]
    if not pairs or not all(isinstance(k, str) and isinstance(v, str | int) for k, v in pairs):
        raise _validation.bad_argument("columns", "a list or dict of names or positions", columns)
    return dict(pairs)


def unnamed(position: int) -> str:
    return f"column_{position}"


def fold(name: str) -> str:
    """`name` without the differences that people do not mean: case and spaces round it."""
    return unicodedata.normalize("NFKC", name).replace("\ufeff", "").strip().casefold()


def select(
    present: Sequence[str], columns: Wanted | None, source: str, hint: str = ""
) -> dict[str, int]:
    """The position in `present` of each column asked for."""
    if columns is None:
        columns = {name.strip(): name.strip() for name in present}
    selected = {}
    for key, name in columns.items():
        if isinstance(name, int):
            found = [name] if 0 <= name < len(present) else []
        else:
            found = [i for i, other in enumerate(present) if other.strip() == name.strip()]
            found = found or [i for i, other in enumerate(present) if fold(other) == fold(name)]
        if not found:
            listed = ", ".join(f'"{other.strip():.60}"' for other in present[:100])
            raise ValueError(f'{source} has no column "{name}". Its columns are: {listed}.{hint}')
        if len(found) > 1:
            raise ValueError(
                f'{source} has several columns "{name}", at positions {found}. Choose one by its '
                f'position, as in columns={{"{key}": {found[0]}}}.'
            )
        selected[key] = found[0]
    return selected


def by_column(argument: str, settings: Any, keys: Sequence[str]) -> dict[str, Any]:
    """An argument that gives a setting for some columns, with its keys spelt as in `keys`."""
    if settings is None:
        return {}
    if not isinstance(settings, Mapping) or not all(isinstance(key, str) for key in settings):
        raise _validation.bad_argument(argument, "a dict whose keys are column names", settings)
    positions = select(keys, {key: key for key in settings}, f"`{argument}`: the result")
    return {keys[position]: settings[key] for key, position in positions.items()}
