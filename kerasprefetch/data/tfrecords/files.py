"""Finding record files, and streaming their records along with where each came from."""

import dataclasses
import os
import zlib
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from kerasprefetch.data import _source
from kerasprefetch.data.tfrecords import sidecar

# A record's origin is one integer, the index of its file above its position in that file.
_POSITION_BITS = 40
_BLOCK_BYTES = 2**18
_BLOCK_RECORDS = 1024
_OPEN_FILES = 16
_UNKNOWN = -1


@dataclasses.dataclass(frozen=True)
class Span:
    """Consecutive records of one file: all of them, unless damage is being skipped."""

    path: str
    compression: str
    records: int = _UNKNOWN
    first: int = 0
    offset: int = 0

    def until_damage(self) -> tf.data.Dataset:
        records = raw_records(self.path, self.compression, self.offset).take(self.records)
        return _opened(self.path).concatenate(records.ignore_errors())


def locate(path: Any, has_spec: bool, check_sizes: bool) -> tuple[list[Span], Any]:
    """The files at `path`, and the spec that their folders describe, or `None`."""
    entries = list(path) if isinstance(path, list | tuple) and path else [path]
    spans: list[Span] = []
    described: list[Any] = []
    for entry in entries:
        is_folder = isinstance(entry, str | os.PathLike) and tf.io.gfile.isdir(entry)
        if is_folder and (description := sidecar.load(os.fspath(entry))):
            folder = _source.absolute(os.fspath(entry))
            spans += [_span(folder, description, s, check_sizes) for s in description.shards]
            described.append(description.spec)
            continue
        if is_folder and any(n.startswith(sidecar.UNFINISHED) for n in tf.io.gfile.listdir(entry)):
            raise ValueError(f"{entry} holds a write that has not finished.")
        files = [f for f in _source.find_files(entry) if os.path.basename(f) != sidecar.NAME]
        folders = {os.path.dirname(file) for file in files}
        descriptions = {folder: _description(folder, has_spec) for folder in folders}
        for file in files:
            folder, name = os.path.split(file)
            description = descriptions[folder]
            listed = [s for s in (description.shards if description else []) if s.name == name]
            if description and listed:
                spans.append(_span(folder, description, listed[0], check_sizes))
            else:
                spans.append(Span(file, _compression(file)))
            described.append(description.spec if description and listed else None)
    if not spans:
        raise FileNotFoundError(f"`path` matches no file of records. Received: path={path!r}")
    return spans, described[0] if all(spec == described[0] for spec in described) else None


def _description(folder: str, optional: bool) -> sidecar.Sidecar | None:
    try:
        return sidecar.load(folder)
    except ValueError:
        if optional:
            return None
        raise


def _span(folder: str, description: sidecar.Sidecar, shard: sidecar.Shard, check: bool) -> Span:
    path = tf.io.gfile.join(folder, shard.name)
    span = Span(path, (description.compression or "").upper(), shard.records)
    if check and not tf.io.gfile.exists(path):
        raise FileNotFoundError(f"{path} is missing, with its {shard.records} records.")
    if check and (size := tf.io.gfile.stat(path).length) != shard.size:
        state = "truncated" if size < shard.size else "altered"
        raise ValueError(
            f"{path} is {state} at record {int(_count(span.until_damage()))}: it has {size} bytes, "
            f"not {shard.size}. `skip_damaged=True` reads what is left."
        )
    return span


def _compression(path: str) -> str:
    with tf.io.gfile.GFile(path, "rb") as file:
        start = file.read(64)
    # A plain file starts with a length, which can spell any magic number.
    if is_header(start[:12]):
        return ""
    if start.startswith(b"\x1f\x8b"):
        return "GZIP"
    try:
        zlib.decompressobj().decompress(start[:2])
    except zlib.error:
        return ""
    return "ZLIB" if len(start) > 2 else ""


def is_header(header: bytes) -> bool:
    """Whether these 12 bytes are a record's length and the masked CRC-32C of it."""
    crc = 0xFFFFFFFF
    for byte in header[:8]:
        crc ^= byte
        for _ in range(8):
            crc = (crc >> 1) ^ (0x82F63B78 * (crc & 1))
    crc ^= 0xFFFFFFFF
    masked = ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF
    return header[8:] == masked.to_bytes(4, "little")


@tf.autograph.experimental.do_not_convert
def raw_records(path: Any, compression: Any, offset: Any) -> tf.data.Dataset:
    """The records of one file from a byte offset on."""

    def read(path: tf.Tensor, compression: tf.Tensor, offset: tf.Tensor) -> tf.data.Dataset:
        variant = tf.raw_ops.TFRecordDatasetV2(
            filenames=path,
            compression_type=compression,
            buffer_size=_BLOCK_BYTES,
            byte_offsets=offset,
        )
        return tf.data.experimental.from_variant(variant, tf.TensorSpec([], tf.string))

    # TensorFlow cannot serialize this reader, and does not try to inside a function.
    offset = tf.convert_to_tensor(offset, tf.int64)
    return tf.data.Dataset.from_tensors((path, compression, offset)).flat_map(read)


def _opened(path: Any) -> tf.data.Dataset:
    """Nothing, or an error for a file that cannot be opened.

    It goes before `ignore_errors`, which would try such a file for ever.
    """
    return tf.data.FixedLengthRecordDataset(path, 1, buffer_size=1).take(1).skip(1)


@tf.autograph.experimental.do_not_convert
def _count(records: tf.data.Dataset) -> tf.Tensor:
    return records.reduce(tf.constant(0, tf.int64), lambda count, _: count + 1)


def stream(spans: Sequence[Span], record_size: int, seed: int | None) -> tf.data.Dataset:
    """Pairs of a record and its origin, taken from the files in turn; `seed` shuffles the files."""
    block = max(1, min(_BLOCK_RECORDS, _BLOCK_BYTES // max(record_size, 1)))
    paths = sorted({span.path for span in spans})
    indices = {path: index for index, path in enumerate(paths)}
    columns = {
        "path": tf.constant([span.path for span in spans]),
        "compression": tf.constant([span.compression for span in spans]),
        "records": tf.constant([span.records for span in spans], tf.int64),
        "offset": tf.constant([span.offset for span in spans], tf.int64),
        "origin": tf.constant(
            [(indices[span.path] << _POSITION_BITS) + span.first for span in spans], tf.int64
        ),
    }
    dataset = tf.data.Dataset.from_tensor_slices(columns)
    if seed is not None and len(spans) > _OPEN_FILES:
        dataset = dataset.shuffle(len(spans), seed)
    # The pieces of a damaged file keep their order.
    in_pieces = any(span.first for span in spans)
    cycle = 1 if in_pieces and seed is None else min(len(spans), _OPEN_FILES)
    return dataset.interleave(lambda span: _checked(span, block), cycle)


def origin_names(spans: Sequence[Span], origins: tf.Tensor) -> tf.Tensor:
    """The origins that `stream` gives, in words."""
    prefixes = tf.constant([f"{path}, record " for path in sorted({span.path for span in spans})])
    positions = tf.strings.as_string(origins % 2**_POSITION_BITS)
    return tf.gather(prefixes, origins // 2**_POSITION_BITS) + positions


def _checked(span: dict[str, tf.Tensor], block: int) -> tf.data.Dataset:
    """The records of a span, ending in an error that names the file if it is damaged.

    TensorFlow's own error has no file name, and a graph cannot catch it. So blocks of records are
    numbered, errors are ignored, and a gap in the numbers gives the damage away. A last, empty
    block shows a gap at the end.
    """
    path, expected = span["path"], span["records"]
    records = raw_records(path, span["compression"], span["offset"]).take(expected)
    end = tf.data.Dataset.from_tensors(tf.zeros([0], tf.string))
    blocks = records.batch(block).concatenate(end).enumerate().ignore_errors().enumerate()

    def complain() -> tf.Tensor:
        position = tf.strings.as_string(_count(records.ignore_errors()))
        text = [path, " is truncated or corrupt at record ", position, "."]
        message = tf.strings.join([*text, " `skip_damaged=True` reads what is left."])
        with tf.control_dependencies([tf.debugging.Assert(False, [message])]):
            return tf.constant(0, tf.int64)

    def locate_block(index: tf.Tensor, numbered: Any) -> tuple[tf.Tensor, tf.Tensor]:
        number, values = numbered
        start, size = index * block, tf.size(values, tf.int64)
        early = (size < block) & (start + size < expected)
        start = tf.cond(tf.not_equal(index, number) | early, complain, lambda: start)
        return values, span["origin"] + start + tf.range(size)

    opened = _opened(path).map(lambda byte: (byte, tf.constant(0, tf.int64)))
    return opened.concatenate(blocks.map(locate_block).unbatch())
