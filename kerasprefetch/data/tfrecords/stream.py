"""Streaming the raw records of files, with errors that name the file and position."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from kerasprefetch._compat.transforms import light_interleave, light_map, light_scan

# A record's origin is one integer, the index of its file above its position in that file.
_POSITION_BITS = 40
_BLOCK_BYTES = 2**18
_BLOCK_RECORDS = 1024
_OPEN_FILES = 16
_UNKNOWN = -1
FRAMING = 16


@dataclasses.dataclass(frozen=True)
class Span:
    """Consecutive records of one file: all of them, unless damage is being skipped."""

    path: str
    compression: str
    records: int = _UNKNOWN
    first: int = 0
    offset: int = 0
    # TensorFlow takes a file that is cut inside a record's header for one that has ended.
    least_bytes: int = 0

    def read(self) -> tf.data.Dataset:
        start = tf.data.Dataset.from_tensors((self.path, self.compression, np.int64(self.offset)))
        return light_interleave(start, lambda place: _raw_records(*place), 1).take(self.records)

    def until_damage(self) -> tf.data.Dataset:
        return _opened(self.path).concatenate(self.read().ignore_errors())


def _raw_records(path: tf.Tensor, compression: tf.Tensor, offset: tf.Tensor) -> tf.data.Dataset:
    """The records of one file from a byte offset on.

    TensorFlow cannot serialize this reader, so it must be made inside a dataset's function.
    """
    variant = tf.raw_ops.TFRecordDatasetV2(
        filenames=path, compression_type=compression, buffer_size=_BLOCK_BYTES, byte_offsets=offset
    )
    return tf.data.experimental.from_variant(variant, tf.TensorSpec([], tf.string))


def _opened(path: Any) -> tf.data.Dataset:
    """Nothing, or an error for a file that cannot be opened.

    It goes before `ignore_errors`, which would try such a file for ever.
    """
    return tf.data.FixedLengthRecordDataset(path, 1, buffer_size=1).take(1).skip(1)


def counted_records(spans: Sequence[Span], seed: int | None) -> tf.data.Dataset:
    """The records of files whose counts are known, taken from the files in turn."""

    def read(span: dict[str, tf.Tensor]) -> tf.data.Dataset:
        records = _raw_records(span["path"], span["compression"], span["offset"])
        records = _opened(span["path"]).concatenate(records.ignore_errors())
        # Only a file that ends early gets as far as the failure.
        return records.concatenate(_failure(span, True, "")).take(span["records"])

    return _interleave(spans, read, seed)


def located_records(spans: Sequence[Span], record_size: int, seed: int | None) -> tf.data.Dataset:
    """Pairs of a record and its origin, taken from the files in turn.

    Blocks of records are numbered, errors are ignored, and a gap in the numbers gives damage away.
    A last, empty block shows a gap at the end.
    """
    block = max(1, min(_BLOCK_RECORDS, _BLOCK_BYTES // record_size))

    def read(span: dict[str, tf.Tensor]) -> tf.data.Dataset:
        def check(seen: Any, numbered: Any) -> Any:
            (blocks, count, size), (number, values) = seen, numbered
            origins = span["origin"] + count + tf.range(tf.size(values, tf.int64))
            count += tf.size(values, tf.int64)
            size += tf.reduce_sum(tf.cast(tf.strings.length(values), tf.int64) + FRAMING)
            short = (count < span["records"]) | (size < span["least_bytes"])
            damaged = tf.not_equal(blocks, number) | (short & (tf.size(values) < 1))
            return (blocks + 1, count, size), (damaged, values, origins)

        def unpack(checked: Any) -> tf.data.Dataset:
            failure = _failure(span, checked[0], ("", np.int64(0)))
            return failure.concatenate(tf.data.Dataset.from_tensor_slices(checked[1:]))

        records = _raw_records(span["path"], span["compression"], span["offset"])
        blocks = records.take(span["records"]).batch(block).concatenate(_empty_block())
        opened = _opened(span["path"]).batch(1).enumerate()
        blocks = opened.concatenate(blocks.enumerate().ignore_errors())
        nothing = (tf.constant(0, tf.int64),) * 3
        return light_interleave(light_scan(blocks, nothing, check), unpack, 1)

    return _interleave(spans, read, seed)


def origin_names(spans: Sequence[Span], origins: tf.Tensor) -> tf.Tensor:
    """The origins that `located_records` gives, in words."""
    prefixes = tf.constant([f"{path}, record " for path in sorted({span.path for span in spans})])
    positions = tf.strings.as_string(origins % 2**_POSITION_BITS)
    return tf.gather(prefixes, origins // 2**_POSITION_BITS) + positions


def _interleave(spans: Sequence[Span], read: Any, seed: int | None) -> tf.data.Dataset:
    indices = {path: index for index, path in enumerate(sorted({span.path for span in spans}))}
    origins = [(indices[span.path] << _POSITION_BITS) + span.first for span in spans]
    columns = {
        "path": tf.constant([span.path for span in spans]),
        "compression": tf.constant([span.compression for span in spans]),
        "records": tf.constant([span.records for span in spans], tf.int64),
        "offset": tf.constant([span.offset for span in spans], tf.int64),
        "least_bytes": tf.constant([span.least_bytes for span in spans], tf.int64),
        "origin": tf.constant(origins, tf.int64),
    }
    dataset = tf.data.Dataset.from_tensor_slices(columns)
    if seed is not None and len(spans) > _OPEN_FILES:
        # On the tf.data service, `interleave` right after `shuffle` gives each worker all files.
        groups = dataset.shuffle(len(spans), seed).batch(_OPEN_FILES)
        slices = tf.data.Dataset.from_tensor_slices
        return groups.flat_map(lambda group: light_interleave(slices(group), read, _OPEN_FILES))
    # The pieces of a damaged file keep their order.
    in_pieces = any(span.first for span in spans)
    cycle = 1 if in_pieces and seed is None else min(len(spans), _OPEN_FILES)
    return light_interleave(dataset, read, cycle)


def _failure(span: dict[str, tf.Tensor], when: Any, element: Any) -> tf.data.Dataset:
    """Nothing, or if `when` holds an error with the file and position of the damage.

    TensorFlow's own error has neither, and a graph cannot catch it, so the readers ignore it and
    come here. `element` stands in for what they yield.
    """

    def complain(numbered: Any) -> Any:
        position = tf.strings.as_string(span["origin"] % 2**_POSITION_BITS + numbered[0])
        text = [span["path"], " is truncated or corrupt at record ", position, "."]
        message = tf.strings.join([*text, " `skip_damaged=True` reads what is left."])
        with tf.control_dependencies([tf.debugging.Assert(False, [message])]):
            return tf.nest.map_structure(tf.identity, element)

    def count_and_complain(_: Any) -> tf.data.Dataset:
        # `reduce` would count more simply, but an iterator that holds it cannot be checkpointed.
        records = _raw_records(span["path"], span["compression"], span["offset"])
        sound = _opened(span["path"]).concatenate(records.ignore_errors()).batch(1)
        end = sound.concatenate(_empty_block()).enumerate().filter(lambda _, r: tf.size(r) < 1)
        return light_map(end, complain)

    return light_interleave(tf.data.Dataset.range(tf.cast(when, tf.int64)), count_and_complain, 1)


def _empty_block() -> tf.data.Dataset:
    return tf.data.Dataset.from_tensors(tf.zeros([0], tf.string))
