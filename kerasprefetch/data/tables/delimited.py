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
        self._fault_if_quoted: tuple[int, str] | None = None

        header = self.layout.header
        if options.names and len(options.names) != self.layout.width:
            raise ValueError(
                f"{path} has {self.layout.width} columns. Received: names={list(options.names)}"
            )
        given = options.names or header or [""] * self.layout.width
        present = [name.strip() or names.unnamed(i) for i, name in enumerate(given)]
        del present[self.layout.width :]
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
        width, header = self.layout.width, self.layout.header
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
                    if self._fault_if_quoted and any(map(_QUOTED_WITH_ESCAPES.fullmatch, row)):
                        raise ValueError(self._fault_if_quoted[1])
                    yield start, row
            except layout.csv.Error as error:
                if "NUL" in str(error):  # Python 3.10 refuses it.
                    raise ValueError(f"{self.path}, line {line}: has a NUL character.") from None
                fault = "a quote that opens a cell does not close it"
                if "limit" in str(error):
                    fault = f"a cell is over {layout.MAX_CELL} characters long"
                self._fail(line, f"{fault}. If quotes are ordinary text here, give quoted=False.")

    def _check_unusual(self, line: int, row: list[str], spans: int) -> None:
        width = self.layout.width
        if len(row) < width or any(cell.strip() for cell in row[width:]):
            self._fail(
                line,
                f"expected {width} cells but found {len(row)}, in {row!r:.200}. A cell that holds "
                f"the delimiter {self.layout.delimiter!r} or a line break must be in quotes. See "
                "also `delimiter`, `header`, `skip_lines` and `quoted`.",
            )
        if row == self.layout.header and width > 1:
            raise ValueError(
                f"{self.path}, line {line}: the header is repeated. Give joined files as a list."
            )
        if spans > 1 and self._may_unquote and width > 1:
            self._check_swallowed_rows(line, row)

    def _check_swallowed_rows(self, line: int, row: list[str]) -> None:
        """Two stray quotes would make one cell of the whole rows between them."""
        parts = [part.split("\t") for part in re.split(r"[\r\n]+", "\t".join(row))]
        if len(parts) < 2 or any(len(part) != len(row) for part in parts):
            return
        others = [i for i, cell in enumerate(row) if "\t" not in cell]
        numeric = [{layout.is_number(part[i]) for part in parts} for i in others]
        if {True, False} in numeric:
            return
        cause = "a quoted cell seems to take in whole rows. Give quoted=False or quoted=True."
        self._fail(line, cause, try_unquoted=len(parts) > 2 or {True} in numeric)

    def _fail(self, line: int, cause: str, try_unquoted: bool = True) -> NoReturn:
        message = f"{self.path}, line {line}: {cause}"
        # Many programs write tab-separated files with no quoting at all.
        if try_unquoted and self._may_unquote and self.layout.quoted:
            self.layout.quoted, self._fault_if_quoted = False, (line, message)
            raise files.Reread
        # Of two readings that both fail, the one that got further is the likelier.
        raise ValueError(max((line, message), self._fault_if_quoted or (0, ""))[1]) from None
