"""Reading JSON Lines files.

Left to itself, Arrow would read dates as timestamps and large ids as floats, and it knows no line
numbers. So Python's `json` finds the types, and Arrow parses each block that fits them.
"""

import itertools
import json
from collections.abc import Iterable, Iterator
from typing import Any

import pyarrow as pa
import pyarrow.json

from kerasprefetch.data.tables import arrow, files, names, text

SAMPLE_ROWS = 2**14

_DECODER = json.JSONDecoder(strict=False)
_UNSOUND = (pa.ArrowException, OverflowError, RecursionError, TypeError)


class JsonLinesReader(files.Reader):
    format = "jsonl"
    lists_all_columns = False

    def __init__(
        self, file: text.TextFile, wanted: names.Wanted | None, skip_lines: int, as_text: set[str]
    ) -> None:
        self.path, self._file, self._wanted = file.path, file, wanted
        self._skip_lines, self._as_text = skip_lines, as_text
        self.present: list[str] = []
        self.keys: list[str] = []
        self._sources: dict[str, str] = {}
        self._schema: pa.Schema | None = None
        for line, block in file.blocks(skip_lines):
            self._by_python(itertools.islice(text.split_lines(block), SAMPLE_ROWS), line)
            if self.present:
                return
        raise ValueError(f"{self.path} is empty.")

    def chunks(self) -> Iterator[files.Chunk]:
        for line, block in self._file.blocks(self._skip_lines):
            yield self._by_arrow(block, line) or self._by_python(text.split_lines(block), line)

    def _by_arrow(self, block: bytes, line: int) -> files.Chunk | None:
        """The rows of a block, or `None` unless each line is an object of the known types."""
        schema = self._schema
        if schema is None or len(self.keys) < len(self._wanted or ()):
            return None
        # Ignoring the keys that were not asked for would also ignore new keys of inner objects.
        ignore = self._wanted and "struct" not in str(schema.types)
        options = pyarrow.json.ParseOptions(schema, False, "ignore" if ignore else "error")
        try:
            table = pyarrow.json.read_json(pa.BufferReader(block), parse_options=options)
            table.validate()
        except pa.ArrowException:
            return None
        if len(table) != text.count_lines(block):
            return None
        arrays = {key: arrow.whole(table[source]) for key, source in self._sources.items()}
        return files.Chunk(arrays, len(table), lambda row: f"{self.path}, line {line + row}")

    def _by_python(self, lines: Iterable[str], first: int) -> files.Chunk:
        rows, numbers = [], []
        for number, line in enumerate(lines, first):
            if line := line.strip("\ufeff \t\r\n\x1a\x1e"):
                rows.append(self._object(line, number))
                numbers.append(number)

        def locate(row: int) -> str:
            return f"{self.path}, line {numbers[row]}"

        self._learn_keys(rows, locate)
        arrays = {}
        for key, source in self._sources.items():
            values = [row.get(source) for row in rows]
            as_text = names.fold(key) in self._as_text
            arrays[key] = _array(_as_text(values) if as_text else values, key, locate)
        types = {source: arrays[key].type for key, source in self._sources.items()}
        # Arrow miscounts the items of lists of nulls.
        self._schema = None if "item: null" in str(types) else pa.schema(types)
        return files.Chunk(arrays, len(rows), locate)

    def _learn_keys(self, rows: list[dict[str, Any]], locate: files.Locator) -> None:
        known = set(self.present)
        new = [key for key in dict.fromkeys(itertools.chain(*rows)) if key not in known]
        if new and known and self._wanted is None:
            row = next(index for index, row in enumerate(rows) if new[0] in row)
            raise ValueError(
                f'{locate(row)}: has the key "{new[0]}", which the first lines lack. Name the keys '
                "to read with `columns`."
            )
        if new:
            self.present += new
            positions = names.select(self.present, self._wanted, self.path)
            self._sources = {k: self.present[i] for k, i in positions.items()} | self._sources
            self.keys = list(self._sources)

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
        raise ValueError(f"{self.path}, line {number}: expected one JSON object per line. {cause}.")


def _as_text(value: Any) -> Any:
    if isinstance(value, list):
        return [_as_text(item) for item in value]
    return value if value is None or isinstance(value, str) else json.dumps(value)


def _array(values: list[Any], name: str, locate: files.Locator) -> pa.Array:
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
        return text.strings(values)
    if len(kinds) > 1 and kinds != {int, float}:
        raise TypeError("Arrow would read some mixtures, such as bools among floats, as numbers.")
    try:
        return pa.array(values)
    except UnicodeError:
        return pa.array(text.as_bytes(values))
    except OverflowError:
        unsigned = {pa.int64(): pa.uint64()}
        kind = arrow.retyped(pa.infer_type(values), lambda leaf: unsigned.get(leaf, leaf), "")
        return pa.array(values, kind)
