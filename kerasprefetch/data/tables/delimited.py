"""Reading CSV and TSV files."""

import itertools
import re
from collections.abc import Iterator
from typing import NoReturn

from kerasprefetch.data.tables import files, layout, names

_QUOTED_WITH_ESCAPES = re.compile(r'"[^"]*(""[^"]*)+"')


class DelimitedReader:
    def __init__(
        self, path: str, wanted: names.Wanted | None, encoding: str | None, options: layout.Options
    ) -> None:
        self.path = path
        self._file = files.TextFile(path, encoding)
        self.layout = layout.work_out(path, self._sample(options.skip_lines), options, wanted)
        self._may_unquote = options.quoted is None and self.layout.delimiter == "\t"
        self._quoting_error: ValueError | None = None

        header = self.layout.header
        if options.names and len(options.names) != self.layout.width:
            raise ValueError(
                f"{path} has {self.layout.width} columns. Received: names={list(options.names)}"
            )
        given = options.names or header or [""] * self.layout.width
        present = [name.strip() or names.unnamed(i) for i, name in enumerate(given)]
        # Delimiters at the end of the header make no columns, unless a row puts something there.
        while header and not options.names and len(present) > 1 and not header[len(present) - 1]:
            present.pop()
        self._width = len(present)
        hint = " No header was found: give the columns `names`, or header=True."
        self._positions = names.select(present, wanted, path, "" if any(given) else hint)
        self.keys = list(self._positions)

    def _sample(self, skip: int) -> list[str]:
        try:
            with self._file.open() as text:
                lines, size = [], 0
                for line in itertools.islice(text, skip, skip + layout.SAMPLE_ROWS):
                    lines.append(line)
                    size += len(line)
                    if size > files.CHUNK_BYTES and len(lines) > 4:
                        break
        except files.Reread:
            return self._sample(skip)
        if "".join(lines)[: files.SAMPLE_BYTES].count("\0") > 20:
            raise ValueError(f"{self.path} is not a text file.")
        return lines

    def chunks(self) -> Iterator[files.Chunk]:
        rows: list[list[str]] = []
        lines: list[int] = []
        size = 0
        for line, row in self._rows():
            rows.append(row)
            lines.append(line)
            size += sum(map(len, row))
            if size > files.CHUNK_BYTES or len(rows) == files.CHUNK_ROWS:
                yield self._chunk(rows, lines)
                rows, lines, size = [], [], 0
        if rows:
            yield self._chunk(rows, lines)

    def _chunk(self, rows: list[list[str]], lines: list[int]) -> files.Chunk:
        arrays = {k: files.strings([row[i] for row in rows]) for k, i in self._positions.items()}
        return files.Chunk(arrays, lambda row: f"{self.path}, line {lines[row]}")

    def _rows(self) -> Iterator[layout.Row]:
        width, header = self._width, self.layout.header
        line = first = self.layout.first_line
        with self._file.open() as text:
            reader = self.layout.reader(itertools.islice(text, first - 1, None))
            try:
                if header:
                    next(reader)
                    line = first + reader.line_num
                for row in reader:
                    start, line = line, first + reader.line_num
                    if not (row and row[0].strip(" \t\x1a\xa0")) and layout.is_blank(row):
                        continue
                    if len(row) != width or row == header or line > start + 1:
                        if row == [""] and width > 1:
                            continue
                        self._check_unusual(start, row, line - start)
                    if self._quoting_error and any(map(_QUOTED_WITH_ESCAPES.fullmatch, row)):
                        raise self._quoting_error
                    yield start, row
            except layout.csv.Error as error:
                if "limit" in str(error):
                    self._fail_on_quotes(line, f"a cell is over {layout.MAX_CELL} characters long")
                if "NUL" in str(error):
                    raise ValueError(f"{self.path}, line {line}: has a NUL character.") from None
                self._fail_on_quotes(line, "a quote that opens a cell does not close it")

    def _check_unusual(self, line: int, row: list[str], spans: int) -> None:
        width, where = self._width, f"{self.path}, line {line}"
        if len(row) < width or not layout.is_blank(["", "", *row[width:]]):
            cause = f"expected {width} cells but found {len(row)}, in {row!r:.200}"
            if self.layout.quoted and self._may_unquote:
                self._fail_on_quotes(line, cause)
            raise ValueError(
                f"{where}: {cause}. A cell that holds the delimiter {self.layout.delimiter!r} or "
                "a line break must be in quotes. See also `delimiter`, `header` and `skip_lines`."
            )
        if row == self.layout.header and width > 1:
            raise ValueError(f"{where}: the header is repeated. Give joined files as a list.")
        # Two stray quotes would make one cell of the whole rows between them.
        if spans > 1 and self._may_unquote and width > 1:
            parts = re.split(r"\r\n?|\n", "\t".join(row))
            if all(part.count("\t") == len(row) - 1 for part in parts if part):
                self._fail_on_quotes(line, "a quoted cell takes in whole rows")

    def _fail_on_quotes(self, line: int, cause: str) -> NoReturn:
        error = ValueError(
            f"{self.path}, line {line}: {cause}. If quotes are ordinary text in this file, give "
            "quoted=False."
        )
        # Many programs write tab-separated files with no quoting at all.
        if self._may_unquote and self.layout.quoted:
            self.layout.quoted, self._quoting_error = False, error
            raise files.Reread
        raise error from None
