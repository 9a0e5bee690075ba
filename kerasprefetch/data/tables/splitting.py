"""Cells of delimited files that hold lists: `4,27`, or `[4, 27]` as pandas writes them."""

import ast
import dataclasses
import json
import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kerasprefetch.data.tables import arrow, files, text

_STRING = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_NUMPY_SCALAR = r"np\.\w+\(([^()]*)\)"
_NUMBERS = r"[-+\d.eE,\s]*"
_QUOTED = rf"\s*((np\.str_\()?({_STRING})\)?[\s,]*)+"
_LIST = rf"^\s*(\[([^\[\]]*|{_QUOTED})\]|\(({_NUMBERS}|{_QUOTED})\))?\s*$"


@dataclasses.dataclass
class Splitter:
    """Splits the cells of one column.

    Attributes:
        separator: What stands between the items.
        bracketed: Whether the lists are in brackets. The first cells that are not blank decide.
        quoted: Whether items have been seen in quotes, which makes them text.
    """

    separator: str
    bracketed: bool | None = None
    quoted: bool = False

    def split(
        self, cells: pa.Array, name: str, locate: files.Locator
    ) -> tuple[pa.Array, np.ndarray]:
        """The items of all cells, and where those of each cell start."""
        if self.bracketed is False or not _matching(cells, r"\S").any():
            return _items(pc.split_pattern(cells, self.separator))
        is_list = _matching(cells, _LIST)
        if self.bracketed is None:
            nested = _matching(cells, r"^\s*\[\s*\[.*\]\s*\]\s*$")
            self.bracketed = bool((is_list | nested).all())
            return self.split(cells, name, locate)
        if not is_list.all():
            cell = arrow.describe(cells, int(is_list.argmin()), name, locate)
            raise ValueError(f"{cell}, but `split` expects a flat list in brackets here.")
        inner = pc.replace_substring_regex(cells, r"^\s*[\[(]|[\])]\s*$", "")
        quoted = _matching(inner, f"^({_QUOTED})$")
        if quoted.any() and (quoted | ~_matching(inner, r"\S")).all():
            self.quoted = True
            texts = inner.cast(pa.large_binary()).to_pylist()
            lists = [re.findall(_STRING, t.decode("utf-8", "surrogateescape")) for t in texts]
            items = text.strings([_unquote(item) for row in lists for item in row])
            return items, np.cumsum([0, *map(len, lists)])
        if quoted.any():
            cell = arrow.describe(cells, int(quoted.argmax()), name, locate)
            raise ValueError(f"{cell}, but its other lists have items that are not in quotes.")
        inner = pc.replace_substring_regex(inner, _NUMPY_SCALAR, r"\1")
        # Python writes commas between numbers and NumPy writes spaces, whatever the separator.
        spaced = pc.replace_substring_regex(inner, r"[,\s]+", self.separator)
        inner = pc.if_else(_matching(inner, f"^{_NUMBERS}$"), spaced, inner)
        return _items(pc.split_pattern(inner, self.separator))


def _items(lists: pa.Array) -> tuple[pa.Array, np.ndarray]:
    items = pc.ascii_trim_whitespace(lists.flatten())
    kept = pc.binary_length(items).to_numpy() > 0
    return items.filter(kept), np.concatenate([[0], np.cumsum(kept)])[arrow.row_splits(lists)]


def _matching(cells: pa.Array, pattern: str) -> np.ndarray:
    return pc.match_substring_regex(cells, pattern).to_numpy(zero_copy_only=False)


def _unquote(literal: str) -> str:
    if "\\" in literal:
        for parse in (json.loads, ast.literal_eval):
            try:
                return parse(literal)
            except (ValueError, SyntaxError):
                continue
    return literal[1:-1]
