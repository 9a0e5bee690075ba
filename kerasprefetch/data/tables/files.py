"""Opening a table's file: its compression, format and encoding."""

import bz2
import codecs
import contextlib
import dataclasses
import gzip
import io
import lzma
import re
import warnings
import zlib
from collections.abc import Iterator
from typing import IO, Any, Protocol

import pyarrow as pa

from kerasprefetch.data.tables import arrow

CHUNK_BYTES = 2**21
CHUNK_ROWS = 2**14
SAMPLE_BYTES = 2**16

_COMPRESSIONS: dict[bytes, Any] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh\d(1AY|\x17rE)": bz2.open,
    rb"\xfd7zXZ": lzma.open,
}
_OTHER_FORMATS = {
    b"PK\x03\x04": "a zip archive or an Excel workbook",
    b"\xd0\xcf\x11\xe0": "an Excel workbook",
    b"\x28\xb5\x2f\xfd": "compressed with Zstandard",
    b"ARROW1": "an Arrow file, which is for `from_arrow`",
}
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


@dataclasses.dataclass
class Chunk:
    """Some rows of a file, a column at a time."""

    arrays: dict[str, pa.Array]
    locate: arrow.Locator


class Reader(Protocol):
    path: str
    keys: list[str]

    def chunks(self) -> Iterator[Chunk]: ...


class Reread(Exception):
    """A reader has corrected a guess about its file, and must start again."""


@contextlib.contextmanager
def open_bytes(path: str) -> Iterator[IO[bytes]]:
    with open(path, "rb") as file:
        start = file.read(16)
    opener = next((o for magic, o in _COMPRESSIONS.items() if re.match(magic, start)), open)
    with opener(path, "rb") as stream:
        try:
            yield stream
        except (EOFError, OSError, zlib.error, lzma.LZMAError) as error:
            raise ValueError(f"{path} is truncated or corrupt: {error}") from error


def format_of(path: str) -> str:
    """`"parquet"`, `"jsonl"` or `"csv"`, by the content first and then by the name."""
    with open_bytes(path) as stream:
        start = stream.read(SAMPLE_BYTES)
    for magic, what in _OTHER_FORMATS.items():
        if start.startswith(magic):
            raise ValueError(f"{path} is {what}. Save it as CSV, JSON Lines or Parquet.")
    suffix = re.sub(r"\.(gz|bz2|xz)$", "", path.lower()).rpartition(".")[2]
    if start.startswith(b"PAR1\x15") or suffix == "parquet":
        return "parquet"
    is_json = re.match(rb'[\xef\xbb\xbf\xff\xfe\s\[]*\{\s*"', start.replace(b"\0", b""))
    if suffix in ("jsonl", "ndjson", "json") or (is_json and suffix not in ("csv", "tsv")):
        return "jsonl"
    return "csv"


def strings(values: Any) -> pa.Array:
    """Text as Arrow strings, with any bytes that could not be decoded as they were in the file."""
    try:
        return pa.array(values, pa.large_string())
    except UnicodeError:
        return pa.array(as_bytes(list(values)), pa.large_binary()).view(pa.large_string())


def as_bytes(value: Any) -> Any:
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


class TextFile:
    """A file taken for UTF-8 until its first bytes, or an undecodable one, say otherwise."""

    def __init__(self, path: str, encoding: str | None) -> None:
        self.path = path
        with open_bytes(path) as stream:
            start = stream.read(SAMPLE_BYTES)
        self.encoding = encoding or _wide_encoding(start) or "utf-8"
        self._settled = encoding is not None or self.encoding != "utf-8"
        if codecs.lookup(self.encoding).name == "utf-8":
            self.encoding = "utf-8-sig"

    @contextlib.contextmanager
    def open(self) -> Iterator[IO[str]]:
        lenient = self._settled and self.encoding in ("utf-8-sig", "cp1252")
        errors = "surrogateescape" if lenient else "strict"
        try:
            with open_bytes(self.path) as stream:
                yield io.TextIOWrapper(stream, self.encoding, errors, newline="")
        except UnicodeError as error:
            if self._settled:
                raise ValueError(
                    f"{self.path}, line {self._count_undecodable(self.encoding)[2]}: not valid "
                    f"{self.encoding} ({error}). Name the file's encoding with `encoding`."
                ) from None
            self._settle()
            raise Reread from None

    def _settle(self) -> None:
        sound, stray, line = self._count_undecodable("utf-8")
        # Text in another encoding hardly ever holds a valid UTF-8 sequence by chance.
        if sound * 50 >= stray:
            warnings.warn(
                f"{self.path}, line {line}: not valid UTF-8. Such bytes are kept as they are. If "
                "the file has another encoding, name it with `encoding`.",
                stacklevel=1,
            )
        else:
            self.encoding = "cp1252"
            self._doubt_western()
        self._settled = True

    def _count_undecodable(self, encoding: str) -> tuple[int, int, int]:
        """The characters outside ASCII, the undecodable bytes, and the line of the first."""
        sound, stray, line = 0, 0, 1
        with open_bytes(self.path) as stream, contextlib.suppress(UnicodeError):
            text = io.TextIOWrapper(stream, encoding, "replace")
            while block := text.read(CHUNK_BYTES):
                if not stray:
                    line += block.partition("\ufffd")[0].count("\n")
                undecodable = block.count("\ufffd")
                sound += len(block) - len(block.encode("ascii", "ignore")) - undecodable
                stray += undecodable
        return sound, stray, line

    def _doubt_western(self) -> None:
        with open_bytes(self.path) as stream:
            runs = list(map(len, re.findall(rb"[\x80-\xff]+", stream.read(CHUNK_BYTES))))
        # Western text has its accents in ones and twos; other scripts have whole words of them.
        if 2 * sum(run for run in runs if run > 2) > sum(runs):
            warnings.warn(
                f"{self.path} is not UTF-8 and is read as Windows-1252, which it does not look "
                "like. If it has another encoding, name it with `encoding`.",
                stacklevel=1,
            )


def _wide_encoding(start: bytes) -> str | None:
    for mark, encoding in _MARKS.items():
        if start.startswith(mark):
            return encoding
    even, odd = start[0::2].count(0), start[1::2].count(0)
    if abs(even - odd) * 10 > len(start):
        return "utf-16-le" if odd > even else "utf-16-be"
    return None
