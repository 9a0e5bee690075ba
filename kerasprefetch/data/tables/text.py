"""Text files, as blocks of whole lines in UTF-8."""

import codecs
from collections.abc import Iterable, Iterator
from typing import Any

import charset_normalizer
import numpy as np
import pyarrow as pa

from kerasprefetch import _validation
from kerasprefetch.data.tables import files

# Offered every code page, the library takes short Western files for others.
_NARROW = ["utf_8", "cp1252"]
_WIDE = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32"]


class TextFile:
    """A text file. Without an `encoding`, its first lines that are not ASCII decide."""

    def __init__(self, path: str, encoding: str | None, guesses: files.Guesses) -> None:
        self.path = path
        self._encoding, self._guessed, self._guesses = encoding, encoding is None, guesses
        self._warned = False

    def blocks(self, skip: int = 0) -> Iterator[tuple[int, bytes]]:
        """The number of each block's first line, and the block, after the first `skip` lines."""
        line = 1
        with files.open_bytes(self.path) as stream:
            raw = _whole_lines(iter(lambda: stream.read(files.BLOCK_BYTES), b""))
            try:
                for block in _whole_lines(self._as_utf8(raw)):
                    if line == 1:
                        block = block.removeprefix(codecs.BOM_UTF8)
                    self._note_stray_bytes(line, block)
                    if line <= skip:
                        lines = block.splitlines(True)
                        block = b"".join(lines[skip - line + 1 :])
                        line = min(line + len(lines), skip + 1)
                    if block:
                        yield line, block
                    line += count_lines(block)
            except UnicodeError as error:
                sound = getattr(error, "object", b"")[: getattr(error, "start", 0)]
                line += sound.decode(self._encoding or "utf-8", "replace").count("\n")
                raise ValueError(
                    f"{self.path}, line {line}: not valid {self._encoding} ({error}). Name the "
                    "file's encoding with `encoding`."
                ) from None

    def lines(self, skip: int = 0) -> Iterator[tuple[int, str]]:
        """The number and the text of each line, with its line break."""
        for line, block in self.blocks(skip):
            yield from enumerate(split_lines(block), line)

    def _as_utf8(self, blocks: Iterable[bytes]) -> Iterator[bytes]:
        decoder = None
        for block in blocks:
            if self._encoding is None and (b"\0" in block or not block.isascii()):
                self._encoding = self._find_encoding(block)
            if self._encoding in (None, "utf-8", "utf-8-sig"):
                yield block
                continue
            errors = "surrogateescape" if self._encoding == "cp1252" else "strict"
            decoder = decoder or codecs.getincrementaldecoder(str(self._encoding))(errors)
            yield as_bytes(decoder.decode(block))
        if decoder:
            yield as_bytes(decoder.decode(b"", final=True))

    def _find_encoding(self, block: bytes) -> str:
        if b"\0" in block:
            # A block may end in the middle of a wide line break.
            sample, candidates = block + b"\0" * (-len(block) % 4), _WIDE
        else:
            lines = [line for line in block.splitlines(True) if not line.isascii()]
            if _first_stray_byte(lines[0]) is None:
                return "utf-8"  # Nothing is left to guess, and a guess could be wrong.
            sample, candidates = b"".join(lines), _NARROW
        match = charset_normalizer.from_bytes(sample, cp_isolation=candidates).best()
        encoding = codecs.lookup(match.encoding if match else "utf-8").name
        if not encoding.startswith("utf"):
            self._guesses.add(
                "encoding",
                f"{self.path} is not Unicode, and is read as Windows-1252. Confirm that with "
                'encoding="cp1252", or name another with `encoding`.',
            )
        return encoding

    def _note_stray_bytes(self, line: int, block: bytes) -> None:
        if self._guessed and not self._warned and (at := _first_stray_byte(block)) is not None:
            self._warned = True
            self._guesses.add(
                "stray bytes",
                f"{self.path}, line {line + count_lines(block[: at + 1]) - 1}: not valid UTF-8. "
                "Such bytes are kept as they are. Name the file's encoding with `encoding`.",
            )


def known_encoding(encoding: Any) -> str | None:
    """The argument `encoding`, under its standard name."""
    try:
        return None if encoding is None else codecs.lookup(encoding).name
    except (LookupError, TypeError):
        raise _validation.bad_argument("encoding", "the name of an encoding", encoding) from None


def _first_stray_byte(block: bytes) -> int | None:
    try:
        block.isascii() or block.decode()
    except UnicodeDecodeError as error:
        return error.start
    return None


def _whole_lines(pieces: Iterable[bytes]) -> Iterator[bytes]:
    pending: list[bytes] = []
    for piece in pieces:
        # A final "\r" may be the first half of "\r\n".
        end = piece.rfind(b"\n") + 1 or piece.rfind(b"\r", 0, -1) + 1
        if end:
            whole = not pending and end == len(piece)
            yield piece if whole else b"".join([*pending, memoryview(piece)[:end]])
            pending = []
        if end < len(piece):
            pending.append(piece[end:])
    if pending:
        yield b"".join(pending)


def count_lines(block: bytes) -> int:
    """`len(block.splitlines())`, without making the lines."""
    data = np.frombuffer(block, np.uint8)
    ends = data == ord("\n")
    if b"\r" in block:
        ends[:-1] |= (data[:-1] == ord("\r")) & ~ends[1:]
    return int(np.count_nonzero(ends[:-1])) + bool(block)


def split_lines(block: bytes) -> Iterator[str]:
    """The lines of a block, with their line breaks. `as_bytes` restores any invalid bytes."""
    return (line.decode("utf-8", "surrogateescape") for line in block.splitlines(True))


def strings(values: list[Any]) -> pa.Array:
    """Text as Arrow strings, in which bytes that are not UTF-8 stay as they were in the file."""
    try:
        return pa.array(values, pa.large_string())
    except UnicodeError:
        return pa.array(as_bytes(values), pa.large_binary()).view(pa.large_string())


def string_lists(items: list[Any], lengths: Any) -> pa.Array:
    """`items`, cut into lists of the given lengths."""
    return pa.LargeListArray.from_arrays(np.cumsum([0, *lengths]), strings(items))


def as_bytes(value: Any) -> Any:
    """`value`, with the strings in it encoded."""
    if isinstance(value, list):
        return [as_bytes(item) for item in value]
    if isinstance(value, dict):
        return {key: as_bytes(item) for key, item in value.items()}
    if not isinstance(value, str):
        return value
    try:
        return value.encode("utf-8", "surrogateescape")
    except UnicodeError:
        return value.encode("utf-8", "surrogatepass")
