"""Reading JSON Lines files.

Arrow's own reader would turn text that looks like a date into a timestamp, and names no lines.
"""

import json
from collections.abc import Collection, Iterator
from typing import Any

import pyarrow as pa

from kerasprefetch.data.tables import arrow, files, names

_DECODER = json.JSONDecoder(strict=False)
_UNSOUND = (pa.ArrowException, OverflowError, RecursionError, TypeError)


class JsonLinesReader:
    def __init__(
        self, path: str, wanted: names.Wanted | None, encoding: str | None, skip_lines: int
    ) -> None:
        self.path = path
        self.as_text: Collection[str] = ()
        self._file = files.TextFile(path, encoding)
        self._skip_lines = skip_lines
        present = self._first_keys()
        if not present:
            raise ValueError(f"{path} is empty.")
        self._sources = {k: present[i] for k, i in names.select(present, wanted, path).items()}
        self._all_keys = set(present) if wanted is None else None
        self.keys = list(self._sources)

    def _first_keys(self) -> list[str]:
        try:
            rows, _ = next(self._objects(), ([], []))
        except files.Reread:
            return self._first_keys()
        return list({key: None for row in rows for key in row})

    def chunks(self) -> Iterator[files.Chunk]:
        for rows, lines in self._objects():
            yield self._chunk(rows, lines)

    def _chunk(self, rows: list[dict[str, Any]], lines: list[int]) -> files.Chunk:
        def locate(row: int) -> str:
            return f"{self.path}, line {lines[row]}"

        if self._all_keys is not None and not self._all_keys.issuperset(set().union(*rows)):
            row, key = next(
                (i, k) for i, r in enumerate(rows) for k in r if k not in self._all_keys
            )
            raise ValueError(
                f'{locate(row)}: has the key "{key}", which the first lines lack. Name the keys '
                "to read with `columns`."
            )
        arrays = {}
        for key, source in self._sources.items():
            values = [row.get(source) for row in rows]
            arrays[key] = _array(_as_text(values) if key in self.as_text else values, key, locate)
        return files.Chunk(arrays, locate)

    def _objects(self) -> Iterator[tuple[list[dict[str, Any]], list[int]]]:
        rows: list[dict[str, Any]] = []
        lines: list[int] = []
        size = 0
        with self._file.open() as text:
            for number, line in enumerate(text, 1):
                line = line.strip("\ufeff \t\r\n\x1a\x1e")
                if not line or number <= self._skip_lines:
                    continue
                rows.append(self._object(line, number))
                lines.append(number)
                size += len(line)
                if size > files.CHUNK_BYTES or len(rows) == files.CHUNK_ROWS:
                    yield rows, lines
                    rows, lines, size = [], [], 0
        if rows:
            yield rows, lines

    def _object(self, line: str, number: int) -> dict[str, Any]:
        try:
            value = _DECODER.decode(line)
        except json.JSONDecodeError as error:
            cause = f"{error.msg}, at character {error.pos + 1}"
        except RecursionError:
            cause = f"It is nested more than {arrow.MAX_DEPTH} deep"
        except ValueError as error:
            cause = str(error)
        else:
            if isinstance(value, dict):
                return value
            cause = f"Received: {line:.60}"
        raise ValueError(f"{self.path}, line {number}: expected one JSON object a line. {cause}.")


def _as_text(value: Any) -> Any:
    if isinstance(value, list):
        return [_as_text(item) for item in value]
    return value if value is None or isinstance(value, str) else json.dumps(value)


def _array(values: list[Any], name: str, locate: arrow.Locator) -> pa.Array:
    try:
        return _infer(values)
    except _UNSOUND:
        sound, unsound = 0, len(values)
    while unsound - sound > 1:
        middle = (sound + unsound) // 2
        try:
            _infer(values[:middle])
            sound = middle
        except _UNSOUND:
            unsound = middle
    raise ValueError(
        f'{locate(sound)}: column "{name}" has {values[sound]!r:.60}, which does not fit one type '
        f"with the values before it, such as {values[max(sound - 1, 0)]!r:.60}. "
        f'To read them all as text, give types={{"{name}": tf.string}}.'
    )


def _infer(values: list[Any]) -> pa.Array:
    kinds = set(map(type, values)) - {type(None)}
    if kinds == {str}:
        return files.strings(values)
    if len(kinds) > 1 and kinds != {int, float}:
        raise TypeError("Arrow would read some mixtures, such as bools among floats, as numbers.")
    try:
        return pa.array(values)
    except UnicodeError:
        return pa.array(files.as_bytes(values))
