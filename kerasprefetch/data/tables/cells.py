"""The type of a column, learnt from all of its cells before any is converted."""

import collections
import dataclasses
import warnings
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kerasprefetch.data.tables import arrow

# A cell is of the first kind that matches it, and is text if none does.
KINDS = {
    "integer": r"-?(0|[1-9]\d{0,17})|\+(0|[1-9]\d{0,5})",
    "grouped": r"-?[1-9]\d{0,2}((,\d{3})+(\.\d+)?|(\.\d{3}){2,}|([. '\pZ]\d{3})+[.,]\d+)",
    "comma": r"-?\d+,\d+",
    "code": r"\+?\d+([,| ]+\d+)*",
    "float": r"[-+]?(((0|[1-9]\d*)(\.\d*)?|\.\d+)([eE][-+]?\d{1,3})?|(?i:inf))",
    "blank": r"",
    "missing": r"(?i:na|n/a|#n/a|<na>|nan|null|none|\\n)|[-?]",
}


@dataclasses.dataclass
class TypedColumn:
    """A column of a format that has types of its own."""

    name: str
    asked: pa.DataType | None
    default: Any
    found: pa.DataType = dataclasses.field(default_factory=pa.null)

    def observe(self, array: pa.Array, locate: arrow.Locator) -> None:
        if self.asked is not None or self.default is None:
            array = self._convert(array, locate)
        kind = arrow.plain(array, self.name).type
        try:
            schemas = [pa.schema([("", self.found)]), pa.schema([("", kind)])]
            self.found = pa.unify_schemas(schemas, promote_options="permissive").types[0]
        except pa.ArrowException:
            raise ValueError(
                f'{locate(max(pc.index(array.is_valid(), True).as_py(), 0))}: column "{self.name}" '
                f"holds {kind}, but earlier rows hold {self.found}. Choose a type with `types`."
            ) from None

    def settle(self) -> None:
        if self.default is not None:
            filled = arrow.without_nulls(pa.nulls(1, self.found), self.name, self.default, str)
            self.found = arrow.plain(filled, self.name).type

    def convert(self, array: pa.Array, locate: arrow.Locator) -> pa.Array:
        array = _cast(arrow.plain(array, self.name), self.found, self.name, locate)
        return arrow.without_nulls(array, self.name, self.default, locate)

    def _convert(self, array: pa.Array, locate: arrow.Locator) -> pa.Array:
        if self.asked is not None:
            kind = arrow.retyped(array.type, lambda _: self.asked, self.name)
            array = _cast(array, kind, self.name, locate)
        return arrow.without_nulls(array, self.name, self.default, locate)


@dataclasses.dataclass
class TextColumn:
    """A column of a delimited file, in which every cell is text until all prove to be numbers."""

    name: str
    asked: pa.DataType | None
    default: Any
    separator: str | None
    decimal: str | None
    expects_decimal_comma: bool
    found: pa.DataType = dataclasses.field(default_factory=pa.large_string)
    counts: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)
    examples: dict[str, str] = dataclasses.field(default_factory=dict)

    def observe(self, array: pa.Array, locate: arrow.Locator) -> None:
        if self.asked is not None:
            self.convert(array, locate)
            return
        cells, _, locate = self._items(array, locate)
        rest, positions = self._with_decimal_point(cells), np.arange(len(cells))
        for kind, pattern in [*KINDS.items(), ("text", None)]:
            matches = _matches(rest, pattern) if pattern is not None else np.ones(len(rest), bool)
            if matches.any():
                self.counts[kind] += int(matches.sum())
                first = int(positions[matches.argmax()])
                self.examples.setdefault(kind, _cell(cells, first, self.name, locate))
                rest, positions = rest.filter(~matches), positions[~matches]

    def settle(self) -> None:
        counts, name = self.counts, self.name
        numbers = counts["integer"] + counts["float"]
        as_text = f'types={{"{name}": tf.string}}'
        if counts["text"]:
            if 2 * numbers > counts.total():
                self._warn("text", f"among numbers, so it is read as text. Confirm with {as_text}.")
        elif counts["code"]:
            return
        elif counts["grouped"] or counts["comma"]:
            example = "comma" if counts["comma"] else "grouped"
            advice = (
                f'which may be a number or a list. Give decimal=",", split={{"{name}": ","}} or '
                f"{as_text}, or save the numbers without separators of thousands."
            )
            if self.expects_decimal_comma or not counts["comma"]:
                raise ValueError(f"{self.examples[example]}, {advice}")
            self._warn(example, f"{advice} It is read as text.")
        elif numbers and (numbers >= counts["missing"] or self.default is not None):
            gap = "blank" if counts["blank"] else "missing"
            if counts[gap] and self.default is None:
                raise ValueError(
                    f"{self.examples[gap]} among numbers. Say what stands for it with "
                    f'defaults={{"{name}": ...}}, read the column as text with {as_text}, or '
                    "leave it out with `columns`."
                )
            fraction = counts["float"] or isinstance(self.default, float)
            self.found = pa.float64() if fraction else pa.int64()
        if self.default is not None and counts.total() == counts["blank"] + counts["missing"]:
            self.found = arrow.plain(pa.array([self.default]), name).type
        if self.default is not None:
            arrow.without_nulls(pa.nulls(1, self.asked or self.found), name, self.default, str)

    def convert(self, array: pa.Array, locate: arrow.Locator) -> pa.Array:
        cells, offsets, locate = self._items(array, locate)
        kind = self.asked or self.found
        is_text = kind == pa.large_string()
        if self.default is not None:
            gaps = KINDS["blank"] if is_text else f"{KINDS['blank']}|{KINDS['missing']}"
            cells = pc.if_else(_matches(cells, gaps), None, cells)
        if not is_text:
            numbers = pc.ascii_ltrim(pc.ascii_trim_whitespace(self._with_decimal_point(cells)), "+")
            cells = _cast(numbers, kind, self.name, locate, shown=cells)
        cells = arrow.without_nulls(cells, self.name, self.default, locate)
        return cells if offsets is None else pa.LargeListArray.from_arrays(offsets, cells)

    def _items(self, array: pa.Array, locate: arrow.Locator) -> tuple[pa.Array, Any, arrow.Locator]:
        """The cells, or the items of the lists in them and where each list starts."""
        if self.separator is None:
            return array, None, locate
        lists = pc.split_pattern(array, self.separator)
        items = pc.ascii_trim_whitespace(lists.flatten())
        kept = pc.binary_length(items).to_numpy() > 0
        offsets = np.concatenate([[0], np.cumsum(kept)])[lists.offsets.to_numpy()]
        return (
            items.filter(kept),
            offsets,
            lambda item: locate(int(np.searchsorted(offsets, item, side="right")) - 1),
        )

    def _with_decimal_point(self, cells: pa.Array) -> pa.Array:
        if self.decimal != ",":
            return cells
        # Beside decimal commas a point may group thousands, so it must not pass for a number.
        return pc.replace_substring(pc.replace_substring(cells, ".", "_"), ",", ".")

    def _warn(self, kind: str, advice: str) -> None:
        warnings.warn(f"{self.examples[kind]}, {advice}", stacklevel=1)


def _matches(cells: pa.Array, pattern: str) -> np.ndarray:
    return pc.match_substring_regex(cells, rf"^\s*({pattern})\s*$").to_numpy(zero_copy_only=False)


def _cell(array: pa.Array, row: int, name: str, locate: arrow.Locator) -> str:
    if array.type == pa.large_string():
        value = f'"{array[row].as_buffer()[:60].to_pybytes().decode(errors="replace")}"'
    else:
        value = f"{array[row]!s:.60}"
    return f'{locate(row)}: column "{name}" has {value}'


def _cast(
    array: pa.Array, kind: pa.DataType, name: str, locate: arrow.Locator, shown: Any = None
) -> pa.Array:
    try:
        return array.cast(kind)
    except pa.ArrowException:
        start, stop = 0, len(array)
    while stop - start > 1:
        middle = (start + stop) // 2
        try:
            array[start:middle].cast(kind)
            start = middle
        except pa.ArrowException:
            stop = middle
    cell = _cell(array if shown is None else shown, start, name, locate)
    raise ValueError(f"{cell}, which is not of type {kind}.")
