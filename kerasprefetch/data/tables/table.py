"""The rows of several files as one table: checked once, and then held in memory or streamed."""

import collections
import copy
import dataclasses
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from kerasprefetch.data.tables import cells, files, gaps, names, partitions, typed

Column = cells.TextColumn | typed.TypedColumn

_FILES_AT_ONCE = 4
# Each piece of a stream costs a call to Python for every column, so small chunks are joined.
_PIECE_BYTES = 2**21


@dataclasses.dataclass
class Source:
    """One file of a table, with the values of its partition columns."""

    reader: files.Reader
    constants: dict[str, pa.Scalar] = dataclasses.field(default_factory=dict)
    stamp: files.Stamp | None = None

    @property
    def keys(self) -> list[str]:
        return [*self.reader.keys, *self.constants]

    @property
    def present(self) -> list[str]:
        """The names of all columns, read or not."""
        return [*self.reader.present, *partitions.values_in(self.reader.path)]

    def chunks(self, random: np.random.Generator | None = None) -> Iterator[files.Chunk]:
        for chunk in self.reader.shuffled_chunks(random) if random else self.reader.chunks():
            for key, value in self.constants.items():
                if key not in self.reader.keys:
                    chunk.arrays[key] = pa.repeat(value, chunk.rows)
            yield chunk


def require_columns(sources: list[Source], wanted: names.Wanted | None) -> None:
    """Raises unless each wanted column is in at least one of `sources`."""
    found = {key for source in sources for key in source.keys}
    for key, name in (wanted or {}).items():
        if key not in found:
            reader = sources[0].reader
            raise names.no_column(reader.path, name, reader.present, reader.hint)


def require_same_columns(first: Source, other: Source, wanted: names.Wanted | None) -> None:
    """Raises unless `other` has every wanted column, and the same ones as `first`."""
    require_columns([other], wanted)
    one, two = first.reader, other.reader
    if set(one.keys) != set(two.keys):
        raise ValueError(
            f"{two.path} has the columns {two.keys}, but {one.path} has {one.keys}. "
            "Name those to read with `columns`."
        )


class Table:
    def __init__(self, sources: list[Source], columns: dict[str, Column]) -> None:
        self.rows = 0
        self._sources, self._columns = sources, columns
        self._held: list[files.Chunk] | None = []
        self._size = 0

    def scan(self, limit: float) -> None:
        """Checks and counts every row, and keeps the rows if they take under `limit` bytes."""
        self._held = [] if limit else None
        for source in self._sources:
            # Only a delimited file can turn out to need a second reading.
            textual = {k: c for k, c in self._columns.items() if isinstance(c, cells.TextColumn)}
            before = copy.deepcopy(textual), self.rows, self._size, len(self._held or ())
            try:
                self._scan(source, limit)
            except files.Reread:
                textual, self.rows, self._size, held = before
                self._columns.update(textual)
                self._held = self._held and self._held[:held]
                self._scan(source, limit)

    def _scan(self, source: Source, limit: float) -> None:
        for chunk in source.chunks():
            for key, column in self._columns.items():
                column.observe(_array(chunk, key), chunk.locate)
            self.rows += chunk.rows
            self._size += sum(array.get_total_buffer_size() for array in chunk.arrays.values())
            if self._size >= limit:
                self._held = None
            if self._held is not None:
                self._held.append(chunk)

    def settle(self, guesses: files.Guesses) -> pa.Table | None:
        """Fixes the types after `scan`. Gives the table if it was kept, or prepares `stream`."""
        for column in self._columns.values():
            column.settle(guesses)
        if unfilled := {key: column.gap for key, column in self._columns.items() if column.gap}:
            raise gaps.unfilled(unfilled)
        held, self._held = self._held, None
        if held is None:
            for source in self._sources:
                if source.stamp:
                    source.stamp.remember_content()
            return None
        return pa.concat_tables(map(self._convert, held)) if held else self.empty()

    def empty(self) -> pa.Table:
        return self._convert(files.Chunk({}, 0, str))

    def stream(self, multiple: int, shuffle_buffer: int, seed: int) -> Iterator[pa.Table]:
        """The rows in pieces, all but the last of which hold a multiple of `multiple` rows."""
        random = np.random.default_rng(seed) if shuffle_buffer else None
        pending: list[pa.Table] = []
        rows = size = 0

        def joined() -> pa.Table:
            table = pa.concat_tables(pending)
            return table.take(random.permutation(rows)) if random else table

        for table in self._tables(random):
            pending.append(table)
            rows, size = rows + len(table), size + table.get_total_buffer_size()
            if rows >= max(multiple, shuffle_buffer) and size >= min(
                _PIECE_BYTES, files.BLOCK_BYTES
            ):
                table, ready = joined(), rows // multiple * multiple
                # A copy, as a slice would keep the whole piece in memory.
                pending, rows, size = [table.take(np.arange(ready, rows))], rows - ready, 0
                yield table.slice(0, ready)
        if rows:
            yield joined()

    def _tables(self, random: np.random.Generator | None) -> Iterator[pa.Table]:
        """The converted chunks: in order, or from a few files in turn, taken in random order."""
        order = random.permutation(len(self._sources)) if random else range(len(self._sources))
        waiting = collections.deque(self._read(self._sources[index], random) for index in order)
        reading: collections.deque[Iterator[pa.Table]] = collections.deque()
        while waiting or reading:
            if waiting and len(reading) < (_FILES_AT_ONCE if random else 1):
                reading.append(waiting.popleft())
            elif (table := next(reading[0], None)) is None:
                reading.popleft()
            else:
                reading.rotate(-1)
                yield table

    def _read(self, source: Source, random: np.random.Generator | None) -> Iterator[pa.Table]:
        assert source.stamp is not None
        source.stamp.check(content=True)
        try:
            for chunk in source.chunks(random):
                source.stamp.check()
                yield self._convert(chunk)
        except Exception:
            source.stamp.check(content=True)  # A change is the likeliest cause of any fault.
            raise
        source.stamp.check()

    def _convert(self, chunk: files.Chunk) -> pa.Table:
        columns = self._columns.items()
        return pa.table({key: c.convert(_array(chunk, key), chunk.locate) for key, c in columns})


def _array(chunk: files.Chunk, key: str) -> pa.Array:
    return chunk.arrays[key] if key in chunk.arrays else pa.nulls(chunk.rows)
