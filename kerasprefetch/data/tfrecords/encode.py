"""Serializing whole batches as `tf.Example` records, in the layout of `example_format`.

A record is a concatenation of headers and payloads. A header depends only on the size of its
payload, so the payloads are built with array operations and each distinct header is built once.
"""

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import tensorflow as tf

from kerasprefetch._compat.transforms import light_map
from kerasprefetch.data.batching import elements, ragged
from kerasprefetch.data.example_format import layout

_ROWS_FETCHED_AT_ONCE = 128
# Each round of encoding has a fixed cost per feature, so small batches are joined up to these.
_ROWS_AT_ONCE = 2**13
_VALUES_AT_ONCE = 2**22

# The numbers of the fields of the message `tf.train.Feature`.
_LIST_FIELDS = {tf.string: 1, tf.float32: 2, tf.int64: 3}
_BYTES = pa.large_binary()
_NOTHING = pa.scalar(b"", _BYTES)
_VARINT_LIMITS = np.array([2 ** (7 * size) for size in range(1, 10)], np.uint64)


class _Feature(NamedTuple):
    """One feature of some rows: all its values, and how many of them each row has."""

    values: np.ndarray
    counts: np.ndarray


def serialize(dataset: tf.data.Dataset, spec: Any, batched: bool) -> Iterator[bytes]:
    """The record of each row of `dataset`. `spec` describes one row."""
    dtypes = layout.stored_dtypes(spec)
    names = [name for name, _ in layout.named_parts(spec)]
    if not batched:
        if any(isinstance(part, tf.SparseTensorSpec) for part in elements.parts(spec)):
            # In a sparse batch, the rows would lose their own shapes.
            dataset = light_map(dataset, lambda row: _without_sparse(names, row))
            names = sorted(dataset.element_spec)
        dataset = dataset.apply(ragged.ragged_batch(_ROWS_FETCHED_AT_ONCE))

    pending: list[dict[str, _Feature]] = []
    rows = size = 0
    for batch in dataset.prefetch(2):
        features: dict[str, _Feature] = {}
        for name, part in zip(names, elements.parts(batch), strict=True):
            features.update(_features(name, part, dtypes))
        counts = {name: len(features[name].counts) for name in names}
        if len(set(counts.values())) > 1:
            raise ValueError(
                "With `batched=True`, the parts of a batch must have equal numbers of rows. "
                f"Received: {counts}"
            )
        pending.append(features)
        rows += counts[names[0]]
        size += sum(map(_weight, features.values()))
        if rows >= _ROWS_AT_ONCE or size >= _VALUES_AT_ONCE:
            yield from _records(pending, dtypes)
            pending, rows, size = [], 0, 0
    if rows:
        yield from _records(pending, dtypes)


def _weight(feature: _Feature) -> int:
    values = feature.values
    if values.dtype != object or not len(values):
        return len(values)
    return len(values) * (1 + max(map(len, values[:: 1 + len(values) // 4])) // 8)


def _without_sparse(names: list[str], row: Any) -> dict[str, Any]:
    parts: dict[str, Any] = {}
    for name, part in zip(names, elements.parts(row), strict=True):
        if isinstance(part, tf.SparseTensor):
            parts |= layout.sparse_features(name, part.values, part.indices, part.dense_shape)
        else:
            parts[name] = part
    return parts


def _features(name: str, part: Any, dtypes: dict[str, tf.DType]) -> dict[str, _Feature]:
    """The features in which one part of a batch is stored."""
    if isinstance(part, tf.SparseTensor):
        indices, shape = part.indices.numpy(), part.dense_shape.numpy()
        order = np.argsort(indices[:, 0], kind="stable")
        counts, rank = np.bincount(indices[:, 0], minlength=shape[0]), len(shape) - 1
        return layout.sparse_features(
            name,
            _Feature(part.values.numpy()[order], counts),
            _Feature(indices[order, 1:].ravel(), counts * rank),
            _Feature(np.tile(shape[1:], shape[0]), np.full(shape[0], rank)),
        )
    is_ragged = isinstance(part, tf.RaggedTensor)
    levels = [splits.numpy() for splits in part.nested_row_splits] if is_ragged else []
    values = (part.flat_values if is_ragged else part).numpy()
    for axis in range(1, values.ndim):
        if layout.lengths_key(name, max(len(levels), 1)) not in dtypes:
            break
        levels.append(np.arange(math.prod(values.shape[:axis]) + 1) * values.shape[axis])
    # Below the last axis whose lengths are stored, every item has the same number of values.
    dense_axes = len(levels) - (part.ragged_rank if is_ragged else 0)
    item_size = math.prod(values.shape[1 + dense_axes :])

    features = {}
    bounds = np.arange(len(levels[0]) if levels else len(values) + 1)
    for axis, splits in enumerate(levels):
        if axis:
            features[layout.lengths_key(name, axis)] = _Feature(np.diff(splits), np.diff(bounds))
        bounds = splits[bounds]
    return features | {name: _Feature(values.ravel(), (bounds[1:] - bounds[:-1]) * item_size)}


def _records(pending: list[dict[str, _Feature]], dtypes: dict[str, tf.DType]) -> np.ndarray:
    pieces = []
    for key, dtype in sorted(dtypes.items()):
        values, counts = map(np.concatenate, zip(*(each[key] for each in pending), strict=True))
        offsets, data = _encode_values(values, dtype)
        payloads = _strings(offsets[np.concatenate([[0], np.cumsum(counts)])], data)
        pieces += [_headers(payloads, functools.partial(_entry_header, key, dtype)), payloads]
    entries = pc.binary_join_element_wise(*pieces, _NOTHING)
    return _as_field(entries).to_numpy(zero_copy_only=False)


def _encode_values(values: np.ndarray, dtype: tf.DType) -> tuple[np.ndarray, Any]:
    """Where each value starts in the wire format of its list, and the bytes of all values."""
    if dtype == tf.float32:
        return np.arange(len(values) + 1) * 4, values.astype("<f4")
    if dtype == tf.string:
        fields = _as_field(pa.array(values, _BYTES))
        _, offsets, data = fields.buffers()
        return np.frombuffer(offsets, np.int64, len(values) + 1), data
    numbers = (values if values.itemsize == 8 else values.astype(np.int64)).view(np.uint64)
    sizes = np.searchsorted(_VARINT_LIMITS, numbers, side="right") + 1
    offsets = np.concatenate([[0], np.cumsum(sizes)])
    data, places = np.empty(offsets[-1], np.uint8), offsets[:-1]
    while len(numbers):
        more = numbers > 127
        data[places] = numbers.astype(np.uint8) & 127 | more.view(np.uint8) << 7
        numbers, places = numbers[more] >> np.uint64(7), places[more] + 1
    return offsets, data


def _strings(offsets: np.ndarray, data: Any) -> pa.Array:
    buffers = [None, pa.py_buffer(offsets.astype(np.int64)), pa.py_buffer(data)]
    return pa.Array.from_buffers(_BYTES, len(offsets) - 1, buffers)


def _as_field(payloads: pa.Array) -> pa.Array:
    """Each payload as field 1 of a message."""
    headers = _headers(payloads, functools.partial(_header, 1))
    return pc.binary_join_element_wise(headers, payloads, _NOTHING)


def _headers(payloads: pa.Array, header: Callable[[int], bytes]) -> pa.Array:
    sizes = pc.binary_length(payloads).dictionary_encode()
    distinct = [header(size) for size in sizes.dictionary.to_pylist()]
    return pa.array(distinct, _BYTES).take(sizes.indices)


def _entry_header(key: str, dtype: tf.DType, size: int) -> bytes:
    """All that precedes `size` bytes of values in an entry of the map of features."""
    header = _header(1, size) if size and dtype != tf.string else b""  # Numbers are packed.
    header = _header(_LIST_FIELDS[dtype], len(header) + size) + header
    name = key.encode()
    header = _header(1, len(name)) + name + _header(2, len(header) + size) + header
    return _header(1, len(header) + size) + header


def _header(field: int, size: int) -> bytes:
    """The tag of a length-delimited field, followed by its size as a varint."""
    header = [field << 3 | 2]
    while size > 127:
        header.append(size & 127 | 128)
        size >>= 7
    return bytes([*header, size])
