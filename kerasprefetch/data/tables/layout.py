"""Working out the delimiter and header of a delimited file from its first rows."""

import collections
import dataclasses
import importlib.util
import itertools
import re
import warnings
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from kerasprefetch.data.tables import cells, names

MAX_CELL = 2**27
SAMPLE_ROWS = 200

_NUMBER = re.compile("|".join(cells.KINDS[k] for k in ("integer", "float", "code")))
_NAME = re.compile(r"[\w#%$(][\w\-.:/#%$()\[\]]*")
_USUAL_NAME = re.compile(
    r"(.*[ _])?(id|text|label|class|category|target|name|title|sentence|review|comment|content|"
    r"body|message|tweet|query|question|answer|intent|sentiment|score|rating|tag|token|word|"
    r"description|date|value)s?([ _]?\d)?"
)


def _own_csv_module() -> Any:
    # `csv` limits a cell to 128 KB, and raising that limit would change it for the whole process.
    spec: Any = importlib.util.find_spec("_csv")
    module: Any = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    module.field_size_limit(MAX_CELL)
    return module


csv = _own_csv_module()

Row = tuple[int, list[str]]


@dataclasses.dataclass(frozen=True)
class Options:
    """What the user has said about a file. `None` leaves it to be worked out."""

    header: bool | None
    names: Sequence[str] | None
    skip_lines: int
    delimiter: str | None
    quoted: bool | None


@dataclasses.dataclass
class Layout:
    delimiter: str
    quoted: bool
    padded: bool = False
    header: list[str] | None = None
    width: int = 0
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


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell))


def is_blank(row: list[str]) -> bool:
    # A lone empty cell was written as "", so it is an empty text.
    return row != [""] and not any(cell.strip(" \t\r\n\x1a\xa0") for cell in row)


def work_out(path: str, lines: list[str], options: Options, wanted: names.Wanted | None) -> Layout:
    """The layout of a file that has `lines` after those that `options` skips."""
    first = options.skip_lines + 1
    delimiters: Sequence[str] = options.delimiter or "\t;,|"
    if lines and (declared := re.fullmatch(r'"?sep=(.)"?\s*', lines[0])):
        delimiters, lines, first = options.delimiter or declared[1], lines[1:], first + 1
    asked = [name for name in (wanted or {}).values() if isinstance(name, str)]
    expected = {names.fold(name) for name in options.names or asked}

    usual = "\t" if re.search(r"\.(tsv|tab|txt)(\.\w+)?$", path.lower()) else ","
    trials = [
        _trial(lines, first, Layout(d, options.quoted is not False), options) for d in delimiters
    ]
    layout, rows = max(trials, key=lambda trial: _merit(trial[0], trial[1], expected, usual))
    if not rows:
        if not options.names:
            raise ValueError(f"{path} is empty.")
        return dataclasses.replace(layout, width=len(options.names), first_line=first)

    position = _header_position(path, rows, layout.width, options, expected)
    if position is None:
        return dataclasses.replace(layout, width=len(options.names or rows[0][1]), first_line=first)
    line, header = rows[position]
    width = len(header)
    # Delimiters at the end of the header make no columns, unless a row puts something there.
    while width > 1 and not any("".join(row[width - 1 : width]) for _, row in rows[position:]):
        width -= 1
    return dataclasses.replace(layout, header=header, width=width, first_line=line)


def _trial(
    lines: list[str], first: int, layout: Layout, options: Options
) -> tuple[Layout, list[Row]]:
    rows = list(_rows(lines, first, layout))
    later_cells = [cell for _, row in rows[1:] for cell in row[1:]]
    if later_cells and layout.delimiter != "\t" and all(c.startswith(" ") for c in later_cells):
        # Only a header shows that the spaces are not those of prose.
        layout.padded = any(all(_NAME.fullmatch(c.strip(' "')) for c in row) for _, row in rows[:5])
        rows = list(_rows(lines, first, layout))
    if layout.delimiter == "\t" and options.quoted is None:
        bare = list(_rows(lines, first, dataclasses.replace(layout, quoted=False)))
        rows = bare if _usual_width(bare)[1] > _usual_width(rows)[1] else rows
    layout.width = _usual_width(rows)[0]
    return layout, rows


def _rows(lines: list[str], first: int, layout: Layout) -> Iterator[Row]:
    reader, line = layout.reader(lines, strict=False), first
    try:
        for row in reader:
            if not is_blank(row):
                yield line, row
            line = first + reader.line_num
    except csv.Error:
        return  # Reading the file in earnest will say what is wrong, and where.


def _usual_width(rows: list[Row]) -> tuple[int, float]:
    """The most common number of cells, and the share of rows that have it."""
    widths = collections.Counter(len(row) for _, row in rows)
    width = max(widths, key=lambda w: (widths[w], w > 1), default=0)
    return width, widths[width] / max(len(rows), 1)


def _merit(layout: Layout, rows: list[Row], expected: set[str], usual: str) -> tuple[Any, ...]:
    named = max((len(expected & set(map(names.fold, row))) for _, row in rows[:30]), default=0)
    share = _usual_width(rows)[1]
    lone_name = rows and len(rows[0][1]) == 1 and _USUAL_NAME.fullmatch(names.fold(rows[0][1][0]))
    one_column = lone_name and not (len(rows) > 1 and _evidence(rows[1:]) > 0)
    splits = layout.width > 1 and share >= 0.4 and not one_column
    # Prose has commas, so at a tie a rarer delimiter is the more telling.
    return named, share * splits, splits and layout.delimiter in "\t;", layout.delimiter == usual


def _header_position(
    path: str, rows: list[Row], width: int, options: Options, expected: set[str]
) -> int | None:
    """Which of `rows` is the header."""
    if options.header is False:
        return None
    folded = [{names.fold(cell) for cell in row} for _, row in rows[:30]]
    # A title has too few cells, or has one and is padded with empty ones.
    is_title = [len(row) < width or (width > 1 and not any(row[1:])) for _, row in rows]
    titles = len(list(itertools.takewhile(bool, is_title[:30])))
    starts = [*range(min(titles + 1, len(folded)))][::-1]
    for position in starts:
        if expected and expected <= folded[position]:
            return position
    if options.names and not options.header:
        return None
    after_titles = _evidence(rows[titles:]) if 0 < titles < len(rows) else -1
    if after_titles > 0 or (after_titles == 0 and options.header):
        return titles
    for position, found in enumerate(folded):
        # Titles that are as wide as the table can be told only by the header that follows them.
        if len(expected) > 1 and expected <= found and _evidence(rows[position:]) > 0:
            return position
    evidence = _evidence(rows)
    if options.header or (evidence > 0 and after_titles < 0):
        return 0
    if evidence < 0:
        return None
    line, row = rows[titles if after_titles == 0 else 0]
    question = f"{path}, line {line}: cannot tell whether {row!r:.100} is a header."
    if titles or not all(_NAME.fullmatch(cell.strip()) for cell in row if cell):
        raise ValueError(
            f"{question} Give header=True or header=False, and `skip_lines` if need be."
        )
    warnings.warn(f"{question} It is taken for one; if it is not, give header=False.", stacklevel=1)
    return 0


def _evidence(rows: list[Row]) -> int:
    """1 if the first row looks like a header, -1 if it looks like the others, else 0."""
    top = [cell.strip() for cell in rows[0][1]]
    body = [[cell.strip() for cell in row] for _, row in rows[1:] if len(row) == len(top)]
    body = [row for row in body if row != top or len(top) == 1]
    strong = weak = 0
    for position, cell in enumerate(top):
        below = [row[position] for row in body if row[position]]
        numeric = bool(below) and all(map(is_number, below))
        if not cell:
            continue
        if is_number(cell) or below.count(cell) * 4 > len(below):
            strong -= 1
        elif numeric or (_USUAL_NAME.fullmatch(names.fold(cell)) and len(cell.split()) < 3):
            strong += 1
        elif cell in below or len(cell.split()) > 3 or cell.endswith((".", "!")):
            weak -= 1
        elif _NAME.fullmatch(cell):
            prose = len(below) > 3 and all(" " in value for value in below)
            categories = len(below) > 9 and len(set(below)) * 3 < len(below)
            weak += prose or categories
    score = 2 * strong + weak
    return (score > 0) - (score < 0)
