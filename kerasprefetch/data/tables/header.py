"""Telling which of the first rows of a delimited file is the header, if any is."""

import dataclasses
import re
from collections.abc import Callable

from kerasprefetch.data.tables import cells, names

MAX_TITLE_ROWS = 30

is_name = re.compile(r"[\w#%$(][\w\-.:/#%$()\[\]]*").fullmatch
_is_year = re.compile(r"(19|20)\d\d").fullmatch

# The number of a row's first line, and its cells.
Row = tuple[int, list[str]]


@dataclasses.dataclass
class Evidence:
    """What the cells of a row say, compared with those below.

    Attributes:
        score: Above 0 for a header, below 0 for data.
        certain: Whether the evidence is strong and none of it points the other way.
    """

    score: int
    certain: bool


def find(
    path: str,
    rows: list[Row],
    width: int,
    said: bool | None,
    expected: set[str],
    mentioned: set[str],
    named_by_caller: bool,
    warn: Callable[[str], None],
) -> int | None:
    """The position of the header in `rows`.

    Args:
        path: The file, for messages.
        rows: Its first rows.
        width: The usual number of cells in a row.
        said: The argument `header`.
        expected: The folded names in the argument `names`, or else in `columns`.
        mentioned: The folded names of columns in any argument.
        named_by_caller: Whether `names` was given.
        warn: Takes the message for a guess that could be wrong.
    """
    if said is False:
        return None
    folded = [{names.fold(cell) for cell in row} for _, row in rows[:MAX_TITLE_ROWS]]
    # A title has too few cells, or has one and is padded with empty ones.
    is_title = [len(row) < width or (width > 1 and not any(row[1:])) for _, row in rows]
    titles = is_title.index(False) if False in is_title[:MAX_TITLE_ROWS] else 0
    for position in range(titles, -1, -1):
        if expected and expected <= folded[position]:
            return position
    if named_by_caller and not said:
        return None
    for position, found in enumerate(folded):
        # Titles that are as wide as the table can be told only by the header that follows them.
        if len(expected) > 1 and expected <= found and weigh(rows[position:]).score >= 0:
            return position
    if mentioned & folded[titles]:
        return titles

    evidence = weigh(rows[titles:])
    if titles and evidence.score < 0:
        titles, evidence = 0, weigh(rows)
    line, row = rows[titles]
    doubt = f"{path}, line {line}: cannot tell whether {row!r:.100} is a header."
    if said and not titles:
        return 0
    if evidence.score == 0 and not said and _continues_below(rows[titles:]):
        raise ValueError(f"{doubt} Give header=True or header=False.")
    if not evidence.certain and evidence.score < 0:
        warn(f"{doubt} It is read as data. Give header=False to confirm that, or header=True.")
    elif not evidence.certain and titles:
        warn(
            f"{doubt} It is taken for one, and the lines above it for a title. Give header=True "
            f"and skip_lines={line - 1} to confirm that, or see `delimiter` and `header`."
        )
    elif not evidence.certain:
        warn(f"{doubt} It is taken for one. Give header=True to confirm that, or header=False.")
    return titles if evidence.score >= 0 else None


def weigh(rows: list[Row]) -> Evidence:
    """Whether the first of `rows` is a header."""
    top = [cell.strip() for cell in rows[0][1]]
    body = [[cell.strip() for cell in row] for _, row in rows[1:] if len(row) == len(top)]
    body = [row for row in body if row != top or len(top) == 1]
    if top[0] == "" and [row[0] for row in body[:2]] == ["0", "1"]:
        return Evidence(1, certain=True)  # The unnamed index that pandas writes.
    like_header = like_data = weak = 0
    # pandas names its columns 0, 1, 2 by default.
    confirmed, doubted = False, len(top) > 1 and top == [str(n) for n in range(len(top))]
    for position, cell in enumerate(top):
        below = [row[position] for row in body if row[position]]
        values = [value for value in below if not cells.is_gap(value)]
        numeric = bool(values) and all(map(cells.is_number, values))
        if not cell:
            continue
        if _is_year(cell) and len(values) > 1 and not any(map(_is_year, values)):
            weak, doubted = weak + 1, True
        elif cells.is_number(cell) or below.count(cell) * 4 > len(below):
            like_data += 1
            confirmed = confirmed or _shape(cell) in map(_shape, below)
        elif numeric and not cells.is_gap(cell):
            like_header += 1
        elif numeric or cell in below or len(cell.split()) > 3 or cell.endswith((".", "!")):
            weak -= 1
        elif is_name(cell):
            prose = len(below) > 3 and all(" " in value for value in below)
            categories = len(below) > 9 and len(set(below)) * 3 < len(below)
            weak += prose or categories
    score = 2 * (like_header - like_data) + weak
    if score < 0:
        return Evidence(score, confirmed and not like_header and not doubted)
    return Evidence(score, score > 0 and like_header > 0 and not like_data)


def _shape(cell: str) -> str:
    """What similar numbers have in common: the length of the whole part, and having a fraction."""
    return re.sub(r"\d", "0", re.sub(r"(?<=[.,])\d+", "", cell.lstrip("-")))


def _continues_below(rows: list[Row]) -> bool:
    """Whether a phrase in the first row starts with the same word as every cell below it."""
    for position, cell in enumerate(rows[0][1]):
        starts = {"".join(row[position : position + 1]).partition(" ")[0] for _, row in rows}
        if " " in cell.strip() and len(rows) > 1 and len(starts) == 1 and "" not in starts:
            return True
    return False
