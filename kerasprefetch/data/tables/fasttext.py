"""Reading fastText's training files, in which each line is a text with `__label__` tokens."""

import re
from collections.abc import Iterator

from kerasprefetch.data.tables import files, layout, names, text

_COLUMNS = ["text", "label"]
# The literal comes first, and the test of what precedes it second, because that is much faster.
_LABEL = re.compile(r"__label__(?<![^ \t]__label__)(\S+)\s*")


def is_fasttext(file: text.TextFile, wanted: names.Wanted | None, skip_lines: int) -> bool:
    """Whether a file is for fastText, and not a delimited file with labels in that style."""
    lines = (line.strip(layout.BLANKS) for _, line in file.lines(skip_lines))
    first = next(filter(None, lines), "")
    if not (label := _LABEL.search(first)):
        return False
    if wanted is not None:
        return all(isinstance(n, str) and names.fold(n) in _COLUMNS for n in wanted.values())
    delimited = "\t" in first or re.search("[,;|]", label[1])
    return not delimited and files.suffix(file.path) not in ("csv", "tsv")


class FastTextReader(files.Reader):
    format = "fastText"

    def __init__(self, file: text.TextFile, wanted: names.Wanted | None, skip_lines: int) -> None:
        self.path, self._file, self._skip_lines = file.path, file, skip_lines
        self.present = _COLUMNS
        self._positions = names.select(_COLUMNS, wanted, self.path)
        self.keys = list(self._positions)

    def chunks(self) -> Iterator[files.Chunk]:
        for line, block in self._file.blocks(self._skip_lines):
            yield self._chunk(block, line)

    def _chunk(self, block: bytes, first: int) -> files.Chunk:
        texts, labels, counts, numbers = [], [], [], []
        for number, line in enumerate(text.split_lines(block), first):
            if line := line.strip("\ufeff \t\r\n\x1a"):
                pieces = _LABEL.split(line)
                texts.append("".join(pieces[0::2]).rstrip(" \t"))
                labels += pieces[1::2]
                counts.append(len(pieces) // 2)
                numbers.append(number)
        columns = text.strings(texts), text.string_lists(labels, counts)
        arrays = {key: columns[position] for key, position in self._positions.items()}
        return files.Chunk(arrays, len(texts), lambda row: f"{self.path}, line {numbers[row]}")
