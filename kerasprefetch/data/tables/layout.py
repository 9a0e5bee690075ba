"""Working out the delimiter, header and width of a delimited file from its first rows."""

import collections
import dataclasses
import functools
import importlib.util
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from kerasprefetch.data.tables import cells, files, header, names

MAX_CELL = 2**27
SAMPLE_ROWS = 200
BLANKS = " \t\r\n\x1a\xa0"


def _own_csv_module() -> Any:
    # `csv` limits a cell to 128 KB, and raising that limit would change it for the whole process.
    spec: Any = importlib.util.find_spec("_csv")
    module: Any = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    module.field_size_limit(MAX_CELL)
    return module


csv = _own_csv_module()


@dataclasses.dataclass(frozen=True)
class Options:
    """What the user has said about a file. `None` leaves it to be worked out."""

    header: bool | None
    names: Sequence[str] | None
    skip_lines: int
    delimiter: str | None
    quoted: bool | None
    mentioned: set[str]


@dataclasses.dataclass
class Layout:
    """How a file is written.

    Attributes:
        delimiter: The character between cells.
        quoted: Whether `"` encloses cells.
        padded: Whether each delimiter is followed by a space that is not part of the cell.
        header: The cells of the header.
        width: The number of columns.
        cells: The usual number of cells in a row, which includes empty ones at its end.
        first_line: The number of the first line after the header.
    """

    delimiter: str
    quoted: bool
    padded: bool = False
    header: list[str] | None = None
    width: int = 0
    cells: int = 0
    first_line: int = 1

    def reader(self, lines: Iterable[str], strict: bool = True) -> Any:
        quoting = csv.QUOTE_MINIMAL if self.quoted else csv.QUOTE_NONE
        return csv.reader(
            lines,
            delimiter=self.delimiter,
            quoting=quoting,
            skipinitialspace=self.padded,
            strict=strict,
        )


def is_blank(row: list[str]) -> bool:
    # A lone empty cell was written as "", so it is an empty text.
    return row != [""] and not any(cell.strip(BLANKS) for cell in row)


def work_out(
    path: str,
    lines: list[str],
    options: Options,
    wanted: names.Wanted | None,
    guesses: files.Guesses,
) -> Layout:
    """The layout of a file that has `lines` after those that `options` skips."""
    first = options.skip_lines + 1
    delimiters: Sequence[str] = options.delimiter or "\t;,|"
    if lines and (declared := re.fullmatch(r'"?sep=(.)"?\s*', lines[0])):
        delimiters, lines, first = options.delimiter or declared[1], lines[1:], first + 1
    asked = [name for name in (wanted or {}).values() if isinstance(name, str)]
    expected = {names.fold(name) for name in options.names or asked}

    usual = "\t" if files.suffix(path) in ("tsv", "tab", "txt") else ","
    trials = [_trial(lines, first, d, options, expected) for d in delimiters]
    layout, rows = max(trials, key=lambda trial: _merit(trial[0], trial[1], expected, usual))
    layout.first_line = first
    if not rows:
        if not options.names:
            raise ValueError(f"{path} is empty.")
        return dataclasses.replace(layout, width=len(options.names))
    if len(delimiters) > 1 and not options.names and not expected and _splits_prose(layout, rows):
        guesses.add(
            "delimiter",
            f"{path} is split at each {layout.delimiter!r}, but it may be one column of text. Say "
            "which with `delimiter`, giving for one column a character that the text lacks.",
        )

    mentioned = set() if options.names else expected | options.mentioned
    warn = functools.partial(guesses.add, "header")
    position = header.find(
        path, rows, layout.cells, options.header, expected, mentioned, bool(options.names), warn
    )
    if position is None:
        return dataclasses.replace(layout, width=len(options.names or rows[0][1]))
    line, top = rows[position]
    width = len(top)
    # Delimiters at the end of the header make no columns, unless a row puts something there.
    while width > 1 and not any("".join(row[width - 1 : width]) for _, row in rows[position:]):
        width -= 1
    line += 1 + len(re.findall(r"\r\n?|\n", " ".join(top)))
    return dataclasses.replace(layout, header=top, width=width, first_line=line)


def _trial(
    lines: list[str], first: int, delimiter: str, options: Options, expected: set[str]
) -> tuple[Layout, list[header.Row]]:
    layout = Layout(delimiter, options.quoted is not False)
    rows = list(_rows(lines, first, layout))
    if _spaces_follow(layout, rows) or _spaces_precede_unquoted(lines, layout):
        # Only a header shows that the spaces are not those of prose.
        layout.padded = any(all(header.is_name(c.strip(' "')) for c in row) for _, row in rows[:5])
        rows = list(_rows(lines, first, layout))
    if delimiter == "\t" and options.quoted is None:
        bare = list(_rows(lines, first, dataclasses.replace(layout, quoted=False)))
        rows = bare if _usual_width(bare)[1] > _usual_width(rows)[1] else rows
    layout.cells = _usual_width(rows)[0]
    if len(expected) < 2 and _is_one_column(layout, rows):
        layout.cells = 1
    return layout, rows


def _rows(lines: list[str], first: int, layout: Layout) -> Iterator[header.Row]:
    reader, line = layout.reader(lines, strict=False), first
    try:
        for row in reader:
            if not is_blank(row):
                yield line, row
            line = first + reader.line_num
    except csv.Error:
        return  # Reading the whole file will say what is wrong, and where.


def _spaces_follow(layout: Layout, rows: list[header.Row]) -> bool:
    later_cells = [cell for _, row in rows[1:] for cell in row[1:]]
    spaced = bool(later_cells) and all(cell.startswith(" ") for cell in later_cells)
    return spaced and layout.delimiter != "\t"


def _spaces_precede_unquoted(lines: list[str], layout: Layout) -> bool:
    """Like `_spaces_follow`, for files that write no space before a quoted cell."""
    bare = re.sub(r'"[^"]*"', " ", "".join(lines))
    spaced = bare.count(layout.delimiter + " ")
    in_header = bool(lines) and layout.delimiter + " " in lines[0]
    return in_header and spaced == bare.count(layout.delimiter) and layout.delimiter != "\t"


def _splits_prose(layout: Layout, rows: list[header.Row]) -> bool:
    """Whether the delimiter looks like punctuation."""
    words = not any(cells.is_number(cell.strip()) for _, row in rows for cell in row)
    return layout.cells > 1 and words and (layout.padded or _spaces_follow(layout, rows))


def _is_one_column(layout: Layout, rows: list[header.Row]) -> bool:
    """Whether a first row of one cell is the header of one column, and not a title."""
    if not rows or len(rows[0][1]) > 1 or len(rows[0][1][0].split()) > 3:
        return False
    table = [row for row in rows if len(row[1]) > 1]
    if not table:
        return True
    below = header.weigh(table)
    return below.score < 0 or (not below.certain and _splits_prose(layout, [rows[0], *table]))


def _usual_width(rows: list[header.Row]) -> tuple[int, float]:
    """The most common number of cells, and the fraction of rows that have it."""
    widths = collections.Counter(len(row) for _, row in rows)
    width = max(widths, key=lambda w: (widths[w], w > 1), default=0)
    return width, widths[width] / max(len(rows), 1)


def _merit(
    layout: Layout, rows: list[header.Row], expected: set[str], usual: str
) -> tuple[int, float, bool, bool]:
    top = rows[: header.MAX_TITLE_ROWS] if expected else []
    named = max((len(expected & set(map(names.fold, row))) for _, row in top), default=0)
    fraction = _usual_width(rows)[1]
    splits = layout.cells > 1 and fraction >= 0.4
    # Prose has commas, so in a tie the rarer delimiter wins.
    return named, fraction * splits, splits and layout.delimiter in "\t;", layout.delimiter == usual
