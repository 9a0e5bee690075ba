"""Finding the sound records of damaged files."""

import dataclasses
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

import tensorflow as tf

from kerasprefetch.data.tfrecords import files, stream

_HEADER = 12
_WINDOW = 2**20
# The length of a record under 4 GB ends in four zero bytes, and its checksum is not all zeros.
_MAYBE_HEADER = re.compile(rb"(?s)(?=.{4}\0{4}(?!\0{4}).{4})")


class Damage(NamedTuple):
    """Records that were skipped. Where a file cannot tell how many, `records` is 1."""

    path: str
    position: int
    records: int
    cause: str


def survey(
    span: stream.Span, parse: Callable[[tf.Tensor], object]
) -> tuple[list[stream.Span], list[Damage]]:
    """Reads a file through, and gives its runs of sound records and what lies between them."""
    if not tf.io.gfile.exists(span.path):
        return [], [Damage(span.path, 0, span.records, "missing file")]
    sound: list[stream.Span] = []
    damage: list[Damage] = []
    position, offset = 0, 0
    while True:
        first, start = position, offset
        rest = dataclasses.replace(span, records=-1, offset=offset)
        for size, parses in _records(rest, parse):
            position, offset = position + 1, offset + size
            if not parses:
                sound.append(_run(span, first, position - 1, start))
                damage.append(Damage(span.path, position - 1, 1, "does not parse"))
                first, start = position, offset
        sound.append(_run(span, first, position, start))
        if offset >= span.least_bytes and _ends_at(span, offset):
            break
        damage.append(Damage(span.path, position, 1, "truncated or corrupt"))
        position += 1
        # Nothing after damage to a compressed stream can be trusted.
        following = None if span.compression else _next_header(span.path, offset)
        if following is None:
            break
        offset = following
    if position < span.records:
        if damage and damage[-1].cause != "does not parse":
            last = damage.pop()
        else:
            last = Damage(span.path, position, 0, "truncated or corrupt")
        damage.append(last._replace(records=last.records + span.records - position))
    return [run for run in sound if run.records], damage


def _run(span: stream.Span, first: int, stop: int, offset: int) -> stream.Span:
    return stream.Span(span.path, span.compression, stop - first, first, offset, verified=True)


def _records(span: stream.Span, parse: Callable[[tf.Tensor], object]) -> Iterator[tuple[int, bool]]:
    """The stored size of each record up to the first damage, and whether it parses."""

    def parses(records: tf.Tensor) -> bool:
        try:
            parse(records)
        except tf.errors.InvalidArgumentError:
            return False
        return True

    for batch in span.until_damage(256):
        all_parse = parses(batch)
        for index, length in enumerate(tf.strings.length(batch).numpy().tolist()):
            yield length + stream.FRAMING, all_parse or parses(batch[index : index + 1])


def _ends_at(span: stream.Span, offset: int) -> bool:
    try:
        return not list(dataclasses.replace(span, records=1, offset=offset).read())
    except tf.errors.DataLossError:
        return False


def _next_header(path: str, offset: int) -> int | None:
    """Where the record after the damaged one at `offset` starts."""
    size = tf.io.gfile.stat(path).length
    with tf.io.gfile.GFile(path, "rb") as file:
        file.seek(offset)
        header = file.read(_HEADER)
        if files.is_header(header):
            following = offset + stream.FRAMING + int.from_bytes(header[:8], "little")
            if following == size:
                return None
            file.seek(min(following, size))
            if files.is_header(file.read(_HEADER)):
                return following
        for start in range(offset + 1, size, _WINDOW):
            file.seek(start)
            window = file.read(_WINDOW + _HEADER)
            for match in _MAYBE_HEADER.finditer(window):
                if files.is_header(window[match.start() : match.start() + _HEADER]):
                    return start + match.start()
    return None
