"""Reading CSV and TSV files.

Arrow parses each regular block. It would accept stray quotes silently, cannot repair a row and
knows no line numbers, so Python's `csv` parses any other block and reports the faults.
"""

import functools
import itertools
import re
from collections.abc import Iterator
from typing import NoReturn

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from kerasprefetch.data.tables import arrow, cells, files, header, layout, names, text

_QUOTED_WITH_ESCAPES = re.compile(r'"[^"]*(""[^"]*)+"')


class DelimitedReader(files.Reader):
    format = "csv"

    def __init__(
        self,
        file: text.TextFile,
        wanted: names.Wanted | None,
        options: layout.Options,
        guesses: files.Guesses,
    ) -> None:
        self.path, self._file = file.path, file
        sample = self._sample(options.skip_lines)
        self.layout = layout.work_out(self.path, sample, options, wanted, guesses)
        self._may_unquote = options.quoted is None and self.layout.delimiter == "\t"
        self._fault_if_quoted: tuple[int, str] | None = None

        top, width = self.layout.header, self.layout.width
        if options.names and len(options.names) != width:
            raise ValueError(
                f"{self.path} has {width} columns. Received: names={list(options.names)}"
            )
        given = (options.names or top or [""] * width)[:width]
        self.present = [name.strip() or names.unnamed(i) for i, name in enumerate(given)]
        if not any(given):
            self.hint = " No header was found: give the columns `names`, or header=True."
        self._positions = names.select(self.present, wanted, self.path)
        self.keys = list(self._positions)
        # Cells under the header's unnamed last columns are harmless unless all columns are read.
        self._max_width = len(top) if top and wanted else width

    def _sample(self, skip: int) -> list[str]:
        lines, size = [], 0
        for _, line in itertools.islice(self._file.lines(skip), layout.SAMPLE_ROWS):
            lines.append(line)
            size += len(line)
            if size > 32 * files.SAMPLE_BYTES and len(lines) > 4:
                break
        if "".join(lines)[: files.SAMPLE_BYTES].count("\0") > 20:
            raise ValueError(f"{self.path} is not a text file.")
        return lines

    def chunks(self) -> Iterator[files.Chunk]:
        # A block may end inside a quoted cell. That row waits for the following blocks.
        line, waiting, tried = 0, bytearray(), 0
        blocks = self._file.blocks(self.layout.first_line - 1)
        # Each block is parsed ahead on the assumption that it starts with a new row.
        for (number, block), parsed in files.map_ahead(self._by_arrow, blocks):
            if waiting:
                waiting += block
                if len(waiting) < 2 * tried:  # A quote that never closes must not take long.
                    continue
                block = bytes(waiting)
                parsed = self._by_arrow(line, block)
            else:
                line = number
            chunk, used = parsed or self._by_python(block, line, last=False)
            yield chunk
            waiting, tried = bytearray(block[used:]), len(block) - used
            line += text.count_lines(block[:used]) if waiting else 0
        if waiting:
            yield self._by_python(bytes(waiting), line, last=True)[0]

    def _by_arrow(self, line: int, block: bytes) -> tuple[files.Chunk, int] | None:
        """The whole rows of a block and their size in bytes, or `None` if any is irregular."""
        form = self.layout
        has_quotes = form.quoted and b'"' in block
        if has_quotes:
            block = block[: _regular_rows(block, form.delimiter)]
        if form.padded or form.cells < form.width or not form.delimiter.isascii():
            return None
        if not block or b"\0" in block or (self._fault_if_quoted and b'""' in block):
            return None
        surplus = range(self._max_width, form.cells)
        read = list(map(str, sorted({0, *self._positions.values(), *surplus})))
        try:
            table = pyarrow.csv.read_csv(
                pa.BufferReader(block),
                pyarrow.csv.ReadOptions(
                    column_names=list(map(str, range(form.cells))),
                    block_size=len(block) + 1,
                    use_threads=False,
                ),
                pyarrow.csv.ParseOptions(
                    delimiter=form.delimiter,
                    quote_char='"' if has_quotes else False,
                    newlines_in_values=has_quotes,
                ),
                pyarrow.csv.ConvertOptions(
                    check_utf8=False,
                    column_types=dict.fromkeys(read, arrow.TEXT),
                    include_columns=read,
                ),
            )
        except pa.ArrowInvalid:
            return None
        columns = dict(zip(map(int, read), map(arrow.whole, table.columns), strict=True))
        one_line_each = table.num_rows == text.count_lines(block)
        if (
            (has_quotes and self._may_unquote and not one_line_each)
            or any(pc.max(pc.binary_length(columns[position])).as_py() for position in surplus)
            or _may_have_blank_row(list(columns.values()))
            or (form.header and form.width > 1 and _contains(columns[0], form.header[0]))
        ):
            return None
        arrays = {key: columns[position] for key, position in self._positions.items()}
        if one_line_each:
            return files.Chunk(arrays, len(table), lambda row: self._at(line + row)), len(block)
        exact = functools.cache(lambda: self._by_python(block, line, last=True)[0].locate)
        return files.Chunk(arrays, len(table), lambda row: exact()(row)), len(block)

    def _by_python(self, block: bytes, first: int, last: bool) -> tuple[files.Chunk, int]:
        """The whole rows of a block, and their size in bytes."""
        width, top = self.layout.width, self.layout.header
        rows: list[header.Row] = []
        line, used = first, len(block)
        reader = self.layout.reader(text.split_lines(block))
        try:
            for row in reader:
                start, line = line, first + reader.line_num
                if layout.is_blank(row) or (row == [""] and width > 1):
                    continue
                if len(row) != width or row == top or line > start + 1:
                    self._check_unusual(start, row, line - start)
                if self._fault_if_quoted and any(map(_QUOTED_WITH_ESCAPES.fullmatch, row)):
                    raise ValueError(self._fault_if_quoted[1])
                rows.append((start, row))
        except layout.csv.Error as error:
            if last or "end of data" not in str(error):
                self._report(line, str(error))
            used = sum(map(len, block.splitlines(True)[: line - first]))
        arrays = {k: text.strings([row[i] for _, row in rows]) for k, i in self._positions.items()}
        lines = [line for line, _ in rows]
        return files.Chunk(arrays, len(rows), lambda row: self._at(lines[row])), used

    def _at(self, line: int) -> str:
        return f"{self.path}, line {line}"

    def _report(self, line: int, error: str) -> NoReturn:
        if "NUL" in error:  # Python 3.10 refuses it.
            raise ValueError(f"{self._at(line)}: has a NUL character.") from None
        fault = "a quote that opens a cell does not close it"
        if "limit" in error:
            fault = f"a cell is over {layout.MAX_CELL} characters long"
        self._fail(line, f"{fault}. If quotes are ordinary text here, give quoted=False.")

    def _check_unusual(self, line: int, row: list[str], spans: int) -> None:
        width = self.layout.width
        if len(row) < width or any(cell.strip() for cell in row[self._max_width :]):
            self._fail(
                line,
                f"expected {width} cells but found {len(row)}, in {row!r:.200}. A cell that holds "
                f"the delimiter {self.layout.delimiter!r} or a line break must be in quotes. See "
                "also `columns`, `delimiter`, `header`, `skip_lines` and `quoted`.",
            )
        if row == self.layout.header and width > 1:
            raise ValueError(
                f"{self._at(line)}: the header is repeated. Give joined files as a list."
            )
        if spans > 1 and self._may_unquote and width > 1:
            self._check_swallowed_rows(line, row)

    def _check_swallowed_rows(self, line: int, row: list[str]) -> None:
        """Two stray quotes would make one cell of the whole rows between them."""
        parts = [part.split("\t") for part in re.split(r"[\r\n]+", "\t".join(row))]
        if len(parts) < 2 or any(len(part) != len(row) for part in parts):
            return
        others = [i for i, cell in enumerate(row) if "\t" not in cell]
        numeric = [{bool(cells.is_number(part[i])) for part in parts} for i in others]
        if {True, False} in numeric:
            return
        cause = "a quoted cell seems to take in whole rows. Give quoted=False or quoted=True."
        self._fail(line, cause, try_unquoted=len(parts) > 2 or {True} in numeric)

    def _fail(self, line: int, cause: str, try_unquoted: bool = True) -> NoReturn:
        message = f"{self._at(line)}: {cause}"
        # Many programs write tab-separated files with no quoting at all.
        if try_unquoted and self._may_unquote and self.layout.quoted:
            self.layout.quoted, self._fault_if_quoted = False, (line, message)
            raise files.Reread
        # If both readings fail, the one that got further is more likely to be right.
        raise ValueError(max((line, message), self._fault_if_quoted or (0, ""))[1]) from None


def _regular_rows(block: bytes, delimiter: str) -> int:
    """The size of the whole rows in `block`, or 0 unless every quote is where RFC 4180 puts one."""
    data = np.frombuffer(b"\n" + block + b"\n", np.uint8)
    quotes = np.flatnonzero(data == ord('"'))
    allowed = np.zeros(256, bool)
    allowed[list(f'"\r\n{delimiter}'.encode())] = True
    if not (allowed[data[quotes[0::2] - 1]].all() and allowed[data[quotes[1::2] + 1]].all()):
        return 0
    if len(quotes) % 2 == 0:
        return len(block)
    ends = np.flatnonzero(data == ord("\n"))
    return int(ends[np.searchsorted(quotes, ends) % 2 == 0][-1])


def _may_have_blank_row(columns: list[pa.Array]) -> bool:
    rows = None
    for column in columns:
        column = column if rows is None else column.take(rows)
        # This trims bytes, which at worst sends a regular block to Python.
        trimmed = pc.ascii_ltrim(column, layout.BLANKS)
        blank = np.flatnonzero(pc.binary_length(trimmed).to_numpy() == 0)
        rows = blank if rows is None else rows[blank]
        if not len(rows):
            return False
    return True


def _contains(column: pa.Array, cell: str) -> bool:
    return pc.index(column, text.strings([cell])[0]).as_py() >= 0
