"""Columns of delimited files, whose type is learned from all cells before any is converted."""

import collections
import dataclasses
import re
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kerasprefetch.data.tables import arrow, files, gaps, splitting

# A cell is of the first kind that matches it.
_KINDS = {
    "integer": r"-?(0|[1-9]\d{0,15})|\+(0|[1-9]\d{0,5})",
    "wide": r"-?[1-9]\d{16,17}",
    "dotted": r"-?[1-9]\d{0,2}\.\d{3}",
    "float": r"[-+]?(((0|[1-9]\d*)\.\d*|\.\d+)([eE][-+]?\d{1,3})?|(0|[1-9]\d*)[eE][-+]?\d{1,3}"
    r"|(?i:inf))",
    "grouped": r"-?[1-9]\d{0,2}((,\d{3})+(\.\d+)?|(\.\d{3}){2,}|([. '\pZ]\d{3})+[.,]\d+)",
    "comma": r"-?\d+,\d+",
    "spaced": r"-?[1-9]\d{0,2}(['\pZ]\d{3})+",
    "code": r"\+?\d+([,| ]+\d+)*",
    "long": r"-[1-9]\d+",
    "blank": r"",
    "missing": f"{gaps.NAN}|{gaps.MARKS}",
    "text": None,
}
_NUMBERS = ("integer", "wide", "dotted", "float")
# So many cells of text, if they outnumber the numbers, make it pointless to look at the others.
_ENOUGH_TEXT = 32

is_number = re.compile("|".join(str(_KINDS[k]) for k in (*_NUMBERS, "code", "long"))).fullmatch
is_gap = re.compile(str(_KINDS["missing"])).fullmatch


@dataclasses.dataclass(frozen=True)
class Notation:
    """How numbers are written. Between semicolons, commas are likely to be decimal marks."""

    decimal: str
    thousands: str | None
    semicolons: bool

    def standard(self, cells: pa.Array) -> pa.Array:
        """`cells` with decimal points, and with no separators of thousands."""
        if self.thousands:
            mark = r"[ \x{a0}\x{202f}]" if self.thousands == " " else re.escape(self.thousands)
            grouped = rf"[-+]?\d{{1,3}}({mark}\d{{3}})+({re.escape(self.decimal)}\d+)?"
            joined = pc.replace_substring_regex(cells, mark, "")
            cells = pc.if_else(arrow.matches(cells, grouped), joined, cells)
        if self.decimal != ",":
            return cells
        # Beside decimal commas a point may group thousands, so it must not pass for a number.
        return pc.replace_substring(pc.replace_substring(cells, ".", "_"), ",", ".")


@dataclasses.dataclass
class TextColumn:
    """A column that is text unless all its cells are numbers. It is used like a `TypedColumn`."""

    name: str
    asked: pa.DataType | None
    default: gaps.Default
    splitter: splitting.Splitter | None
    notation: Notation
    found: pa.DataType = dataclasses.field(default_factory=pa.large_string)
    gap: str | None = None
    _counts: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)
    _examples: dict[str, str] = dataclasses.field(default_factory=dict)

    def observe(self, array: pa.Array, locate: files.Locator) -> None:
        cells, _, locate = self._items(array, locate)
        if self.asked is not None:
            row = gaps.first(self._parse(cells, self.asked, locate))
            if row is not None and self.gap is None:
                self.gap = f"{arrow.describe(cells, row, self.name, locate)} among numbers"
            return
        # The first few cells usually show that a column is text, or that it has fractions.
        head = 0 if self._counts else 2 * _ENOUGH_TEXT
        self._count(cells[:head], locate)
        self._count(cells[head:], lambda row: locate(head + row))

    def _count(self, cells: pa.Array, locate: files.Locator) -> None:
        counts = self._counts
        text = counts["text"] + counts["code"]
        if not len(cells) or (text >= _ENOUGH_TEXT and text > self._numbers):
            return
        rest, rows = self.notation.standard(cells), np.arange(len(cells))

        def note(kind: str, matches: np.ndarray) -> None:
            nonlocal rest, rows
            if matches.any():
                counts[kind] += int(np.count_nonzero(matches))
                if kind not in self._examples:
                    row = int(rows[matches.argmax()])
                    self._examples[kind] = arrow.describe(cells, row, self.name, locate)
                rest, rows = rest.filter(~matches), rows[~matches]

        note("blank", pc.binary_length(rest).to_numpy() == 0)
        if len(rest) and (kind := _plain_numbers(rest, counts)):
            counts[kind] += len(rest)
            return
        for kind, pattern in _KINDS.items():
            if len(rest):
                everything = np.ones(len(rest), bool)
                note(kind, everything if pattern is None else arrow.matches(rest, pattern))

    @property
    def _numbers(self) -> int:
        return sum(self._counts[kind] for kind in _NUMBERS)

    def settle(self, guesses: files.Guesses) -> None:
        quoted = self.splitter is not None and self.splitter.quoted
        self.found = self.asked or (arrow.TEXT if quoted else self._infer(guesses))
        if self.default.named is not None:
            gaps.fill(pa.nulls(1, self.found), self.default, self.name)

    def _infer(self, guesses: files.Guesses) -> pa.DataType:
        counts, name, numbers = self._counts, self.name, self._numbers
        fractions = counts["float"] + counts["dotted"]
        as_text = f'types={{"{name}": tf.string}}'

        def warn(kind: str, advice: str) -> None:
            guesses.add(kind, f"{self._examples[kind]}, {advice}")

        if counts.total() == counts["blank"] + counts["missing"]:
            return pa.large_string() if self.default.value(pa.null()) is None else self._of_gaps()
        if counts["text"] and 2 * numbers > counts.total():
            warn("text", f"among numbers, so it is read as text. Confirm that with {as_text}.")
        # A float could not keep long ids apart.
        if counts["text"] or counts["code"] or (counts["long"] and not fractions):
            return arrow.TEXT
        if counts["spaced"]:
            advice = f"Give `thousands` or `split`, or confirm with {as_text}."
            warn("spaced", f"which may be a number or a list, and is read as text. {advice}")
            return arrow.TEXT
        if counts["grouped"] or counts["comma"]:
            example = "comma" if counts["comma"] else "grouped"
            advice = (
                f'which may be a number or a list. Give decimal=",", `thousands`, '
                f'split={{"{name}": ","}} or {as_text}.'
            )
            if self.notation.semicolons or not counts["comma"]:
                raise ValueError(f"{self._examples[example]}, {advice}")
            warn(example, f"{advice} It is read as text.")
            return arrow.TEXT
        kind = pa.float64() if fractions or isinstance(self.default.named, float) else pa.int64()
        if self.default.value(kind) is None and counts["missing"] > numbers:
            advice = f"Give `defaults` to read it as numbers, or confirm with {as_text}."
            warn("missing", f"among a few numbers, so it is read as text. {advice}")
            return arrow.TEXT
        if self.default.value(kind) is None and (counts["blank"] or counts["missing"]):
            self.gap = f"{self._examples['blank' if counts['blank'] else 'missing']} among numbers"
        if kind == pa.float64() and (counts["wide"] or counts["long"]):
            advice = f'Confirm that with types={{"{name}": tf.float64}}, or give tf.int64.'
            warn("wide" if counts["wide"] else "long", f"which is rounded to a float. {advice}")
        suspect = self.notation.semicolons or counts["integer"]
        if counts["dotted"] and not counts["float"] and suspect and self.notation.decimal == ".":
            advice = f'Confirm that with types={{"{name}": tf.float64}}, or give thousands=".".'
            warn("dotted", f"whose point is read as a decimal point. {advice}")
        return kind

    def _of_gaps(self) -> pa.DataType:
        return gaps.fill(pa.nulls(1), self.default, self.name).type

    def convert(self, array: pa.Array, locate: files.Locator) -> pa.Array:
        cells, splits, locate = self._items(array, locate)
        values = self._parse(cells, self.found, locate)
        return values if splits is None else pa.LargeListArray.from_arrays(splits, values)

    def _parse(self, cells: pa.Array, kind: pa.DataType, locate: files.Locator) -> pa.Array:
        """`cells` as `kind`, with the default for each gap, or a null where there is none."""
        has_default = self.default.value(kind) is not None
        if kind == arrow.TEXT:
            if not has_default:
                return cells
            values = _blank_to_null(pc.ascii_trim_whitespace(cells), cells)
        else:
            numbers = self.notation.standard(cells)
            floating = pa.types.is_floating(kind)
            try:
                values = _blank_to_null(numbers, numbers).cast(kind)
            except pa.ArrowException:
                marks = f"|{gaps.MARKS}" if floating else f"|{gaps.MARKS}|{gaps.NAN}"
                numbers = pc.if_else(arrow.matches(cells, marks), None, _tidy(numbers, floating))
                values = arrow.cast(numbers, kind, self.name, locate, shown=cells)
            if floating and has_default:
                values = pc.if_else(values.is_null(nan_is_null=True), None, values)
        return gaps.fill(values, self.default, self.name)

    def _items(self, array: pa.Array, locate: files.Locator) -> tuple[pa.Array, Any, files.Locator]:
        """The cells, or the items of the lists in them and where each list starts."""
        array = array.cast(arrow.TEXT)
        if self.splitter is None:
            return array, None, locate
        items, splits = self.splitter.split(array, self.name, locate)
        return items, splits, lambda item: locate(arrow.row_of(splits, item))


def _tidy(cells: pa.Array, floating: bool) -> pa.Array:
    """Numbers and bools, spelled so that Arrow can cast them."""
    cells = pc.ascii_ltrim(pc.ascii_trim_whitespace(cells), "+")
    for word, digit in (("true", "1"), ("false", "0")):
        cells = pc.replace_substring_regex(cells, f"^(?i:{word})$", digit)
    # pandas writes a column of integers as floats if it has a gap.
    return cells if floating else pc.replace_substring_regex(cells, r"^(-?\d+)\.0$", r"\1")


def _blank_to_null(tested: pa.Array, cells: pa.Array) -> pa.Array:
    """`cells`, with a null wherever `tested` is empty, and without copying the text."""
    filled = pc.binary_length(tested).to_numpy() > 0
    if filled.all():
        return cells
    valid = np.packbits(np.concatenate([np.ones(cells.offset, bool), filled]), bitorder="little")
    buffers = [pa.py_buffer(valid), *cells.buffers()[1:]]
    return pa.Array.from_buffers(cells.type, len(cells), buffers, offset=cells.offset)


def _plain_numbers(cells: pa.Array, seen: collections.Counter[str]) -> str | None:
    """The kind of non-empty cells that are all like `-12` or `0.5`, found without a pattern.

    Cells with the first fraction or the first wide integer of a column are left to the patterns.
    """
    offsets, data = arrow.string_buffers(cells)
    if data.min() < ord("-") or data.max() > ord("9"):
        return None
    points = np.count_nonzero(data == ord("."))
    starts = offsets[:-1] + (data[offsets[:-1]] == ord("-"))
    digits = offsets[1:] - starts
    if points and not seen["float"]:
        return None
    limit = 18 if seen["wide"] else 16
    if digits.max() > limit and points < len(cells):
        has_point = np.logical_or.reduceat(data == ord("."), offsets[:-1])
        if digits[~has_point].max() > limit:
            return None
    longer = starts[digits > 1]
    if (data[longer[data[longer] == ord("0")] + 1] != ord(".")).any():
        return None  # A leading zero marks a code, such as 007.
    try:
        cells.cast(pa.float64() if points else pa.int64())
    except pa.ArrowInvalid:
        return None
    return "float" if points else "integer"
