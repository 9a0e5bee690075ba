"""Reading CoNLL-U and CoNLL column files: one token per line, and blank lines between sentences."""

import collections
import itertools
import re
from collections.abc import Iterator

import pyarrow as pa

from kerasprefetch.data.tables import arrow, files, names, text

_CONLLU = ["id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc"]
_WORDS = ("words", "word", "tokens", "token", "form")
_TAGS = ("tags", "tag", "labels", "label")
_SAMPLE_LINES = 1000
_CHUNK_TOKENS = 2**15
_BLANKS = "\ufeff \t\r\n\x1a"

_is_id = re.compile(r"\d+([-.]\d+)?").fullmatch
_is_metadata = re.compile(r"# *[\w.]+( \w+)? = ").match

# The number of a sentence's first line, and the cells of each of its tokens.
_Sentence = tuple[int, list[list[str]]]


class ConllReader(files.Reader):
    format = "CoNLL"

    def __init__(self, file: text.TextFile, wanted: names.Wanted | None, in_order: bool) -> None:
        """`in_order` says that `wanted` is a list of names, which may name all columns anew."""
        self.path, self._file = file.path, file
        sample = [line.strip(_BLANKS) for _, line in itertools.islice(file.lines(), _SAMPLE_LINES)]
        tokens = [line for line in sample if line and not line.startswith("-DOCSTART-")]
        tokens = [line for line in tokens if not line.startswith("#")] or tokens
        if not tokens:
            raise ValueError(f"{self.path} is empty.")
        self._tabs = all("\t" in line for line in tokens)
        widths = collections.Counter(len(_split(line)) for line in tokens)
        self._width = widths.most_common(1)[0][0]
        if self._width < 2:
            raise ValueError(
                f"{self.path}: expected CoNLL-U, or two or more columns separated by tabs or "
                f"spaces. Received: {tokens[0]!r:.80}"
            )
        numbered = 2 * sum(bool(_is_id(_split(t)[0])) for t in tokens) > len(tokens)
        declared = sample[0].lower().partition("# global.columns =")[2].split()
        if declared or (numbered and self._width == len(_CONLLU)):
            self.present, self._conllu = declared or _CONLLU, True
            self._width = len(self.present)
        else:
            first = (
                ["id", "words"] if self._width > 2 and self._counts_tokens(sample) else ["words"]
            )
            middle = map(names.unnamed, range(len(first), self._width - 1))
            self.present, self._conllu = [*first, *middle, "tags"], False
        wanted = wanted and self._resolve(wanted, in_order)
        self._positions = names.select(self.present, wanted, self.path)
        self.keys = list(self._positions)
        self.hint = (
            f" Give a name for each of the {self._width} columns, or choose some by position, as "
            'in columns={"words": 0, "tags": -1}.'
        )

    def _counts_tokens(self, sample: list[str]) -> bool:
        """Whether the first column numbers the tokens of each sentence."""
        firsts = [_split(line)[0] if line else "" for line in sample]
        pairs = [(a, b) for a, b in itertools.pairwise(firsts) if a and b and a[0] != "#"]
        return bool(pairs) and all(a.isdecimal() and b == str(int(a) + 1) for a, b in pairs)

    def _resolve(self, wanted: names.Wanted, in_order: bool) -> names.Wanted:
        """`wanted`, with only names that are in `present`, and positions from the start."""
        words, tags = ("form", "upos") if self._conllu else ("words", "tags")
        aliases = dict.fromkeys(_WORDS, words) | dict.fromkeys(_TAGS, tags)
        resolved: names.Wanted = {}
        for key, name in wanted.items():
            if isinstance(name, int):
                resolved[key] = name + self._width if -self._width <= name < 0 else name
            else:
                resolved[key] = aliases.get(names.fold(name), name)
        found = names.select(self.present, resolved, self.path)
        if (
            not in_order
            or len(wanted) != self._width
            or (self._conllu and len(found) == len(wanted))
        ):
            return resolved
        if len(found) == self._width and list(found.values()) != sorted(found.values()):
            raise ValueError(
                f"`columns` may name the columns of {self.path} in their order, or choose them in "
                f'another. Give positions, as in {{"words": 0, "tags": 1}}. Received: {[*wanted]}'
            )
        return {key: position for position, key in enumerate(wanted)}

    def chunks(self) -> Iterator[files.Chunk]:
        sentences: list[_Sentence] = []
        size = 0
        for sentence in self._sentences():
            sentences.append(sentence)
            size += len(sentence[1])
            if size > _CHUNK_TOKENS:
                yield self._chunk(sentences)
                sentences, size = [], 0
        yield self._chunk(sentences)

    def _chunk(self, sentences: list[_Sentence]) -> files.Chunk:
        lines, lengths = [line for line, _ in sentences], [len(rows) for _, rows in sentences]

        def locate(row: int) -> str:
            return f"{self.path}, the sentence at line {lines[row]}"

        arrays = {}
        for key, position in self._positions.items():
            values = [cells[position] for _, tokens in sentences for cells in tokens]
            if self._conllu and self.present[position] in ("id", "head"):
                numbers = text.string_lists(["-1" if v == "_" else v for v in values], lengths)
                arrays[key] = arrow.cast(numbers, pa.large_list(pa.int64()), key, locate)
            else:
                arrays[key] = text.string_lists(values, lengths)
        return files.Chunk(arrays, len(sentences), locate)

    def _sentences(self) -> Iterator[_Sentence]:
        start = 0
        tokens: list[list[str]] = []
        has_ids = self._conllu and self.present[0] == "id"
        for number, line in self._lines():
            ends = not line or line.startswith("-DOCSTART-")
            cells = None if ends else self._cells(line, number, bool(tokens))
            if cells and has_ids and not cells[0].isdecimal():
                if not _is_id(cells[0]):
                    raise ValueError(f"{self.path}, line {number}: {cells[0]!r:.60} is not an id.")
                continue  # A multiword token or an empty node.
            if tokens and (ends or (cells and has_ids and cells[0] == "1")):
                yield start, tokens
                tokens = []
            if cells and not tokens:
                start = number
                if has_ids and int(cells[0]) > 1:
                    raise ValueError(
                        f"{self.path}, line {number}: a sentence starts with word {cells[0]}. A "
                        "blank line may stand only between sentences."
                    )
            if cells:
                tokens.append(cells)
        if tokens:
            yield start, tokens

    def _lines(self) -> Iterator[tuple[int, str]]:
        for first, block in self._file.blocks():
            # Windows programs that translate line ends twice write this, which is no blank line.
            lines = text.split_lines(block.replace(b"\r\r\n", b"\n"))
            for number, line in enumerate(lines, first):
                yield number, line.strip(_BLANKS)

    def _cells(self, line: str, number: int, in_sentence: bool) -> list[str] | None:
        """The cells of a token, or `None` for a comment."""
        cells = _split(line)
        if line[0] == "#":
            # In a column file, "#" and "#hashtag" are tokens if they have all their columns.
            prose = "\t" not in line and (self._tabs or _is_metadata(line))
            doubtful = prose or len(cells) != self._width
            if (self._conllu and self.present[0] == "id") or (doubtful and not in_sentence):
                return None
        if (
            len(cells) != self._width
            and len(spaced := _split(line.replace("\t", " "))) == self._width
        ):
            return spaced
        if len(cells) != self._width:
            raise ValueError(
                f"{self.path}, line {number}: expected {self._width} columns but found "
                f"{len(cells)}, in {line!r:.200}."
            )
        return cells


def _split(line: str) -> list[str]:
    if "\t" not in line:
        # `str.split()` would also split at a no-break space, which can be part of a token.
        return [cell for cell in line.split(" ") if cell]
    cells = line.split("\t")
    return [cell.strip(" ") or cell for cell in cells] if " " in line else cells
