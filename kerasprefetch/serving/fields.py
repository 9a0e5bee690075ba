"""One input or output of a signature, and the dense tensors that carry it.

TensorFlow Serving cannot carry a ragged or a sparse tensor, so each travels as its parts.
"""

import dataclasses
import functools
import itertools
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from kerasprefetch import tracing
from kerasprefetch._ops.checks import assertion
from kerasprefetch._ops.rows import count_rows
from kerasprefetch._values import convert, lists
from kerasprefetch.serving import quick

_SPARSE_PARTS = ("indices", "values", "dense_shape")


@dataclasses.dataclass(frozen=True)
class Field:
    """A named dense, ragged or sparse tensor."""

    name: str
    spec: tf.TypeSpec

    @property
    def is_ragged(self) -> bool:
        return isinstance(self.spec, tf.RaggedTensorSpec) and self.spec.ragged_rank > 0

    @property
    def is_sparse(self) -> bool:
        return isinstance(self.spec, tf.SparseTensorSpec)

    @property
    def is_batch(self) -> bool:
        """Whether it has a first axis of any size."""
        return bool(self.spec.shape.rank) and not self.spec.shape[0]

    @property
    def dtype(self) -> tf.DType:
        """The dtype in requests and replies. A REST body cannot hold 16-bit floats."""
        return tf.float32 if self.spec.dtype in (tf.float16, tf.bfloat16) else self.spec.dtype

    @functools.cached_property
    def stem(self) -> str:
        """The name, in the few characters that a graph node's name may have."""
        stem = re.sub(r"[^\x00-\x7f]", lambda match: f"u{ord(match[0]):04x}", self.name)
        stem = re.sub(r"[^\w.\-]", "_", stem)
        return stem if stem[:1].isalnum() else f"x{stem}"

    @functools.cached_property
    def keys(self) -> list[str]:
        """The names of the dense tensors."""
        stem = self.stem
        if self.is_sparse:
            return [f"{stem}_{part}" for part in _SPARSE_PARTS]
        if self.is_ragged:
            inner = [f"{stem}_row_lengths_{axis}" for axis in range(1, self.spec.ragged_rank)]
            return [f"{stem}_values", f"{stem}_row_lengths", *inner]
        return [stem]

    def tensor_specs(self) -> dict[str, tf.TensorSpec]:
        """The spec of each dense tensor."""
        shape, dtype = self.spec.shape, self.dtype
        parts: list[tuple[Any, tf.DType]] = [(shape, dtype)]
        if self.is_sparse:
            parts = [([None, shape.rank], tf.int64), ([None], dtype), ([shape.rank], tf.int64)]
        elif self.is_ragged:
            depth = self.spec.ragged_rank
            values = tf.TensorShape([None]).concatenate(shape[depth + 1 :])
            parts = [(values, dtype)] + [([None], tf.int64)] * depth
        return {key: tf.TensorSpec(*part, key) for key, part in zip(self.keys, parts, strict=True)}

    def split(self, value: Any) -> dict[str, tf.Tensor]:
        """The dense tensors of `value`."""
        value = value if value.dtype == self.dtype else tf.cast(value, self.dtype)
        parts = [value]
        if self.is_sparse:
            parts = [value.indices, value.values, value.dense_shape]
        elif self.is_ragged:
            parts = [value.flat_values, *(tf.cast(n, tf.int64) for n in value.nested_row_lengths())]
        return dict(zip(self.keys, parts, strict=True))

    def join(self, tensors: Mapping[str, tf.Tensor]) -> Any:
        """The inverse of `split`, in a graph that refuses parts that do not fit together."""
        parts = [_checked_shape(tensors[key], spec) for key, spec in self.tensor_specs().items()]
        if self.is_sparse:
            value = self._join_sparse(*parts)
        elif self.is_ragged:
            value = self._join_ragged(*parts)
        else:
            (value,) = parts
        return value if value.dtype == self.spec.dtype else tf.cast(value, self.spec.dtype)

    def _join_ragged(self, values: tf.Tensor, *partitions: tf.Tensor) -> tf.RaggedTensor:
        rows, counted = values, self.keys[0]
        for axis, lengths in reversed(list(enumerate(partitions, 1))):
            key, size = self.keys[axis], self.spec.shape[axis]
            count = count_rows(rows)
            # Bounding each length also keeps huge ones from overflowing to the right sum.
            valid = tf.reduce_all((lengths >= 0) & (lengths <= count))
            checks = [
                assertion(
                    valid & tf.equal(tf.reduce_sum(lengths), count),
                    f"Input `{self.name}`: `{key}` must not be negative, and must add up to the "
                    f"length of `{counted}`, which is",
                    count,
                    "Received:",
                    lengths,
                )
            ]
            if size is not None:
                message = f"Input `{self.name}`: all of `{key}` must be {size}. Received:"
                checks.append(assertion(tf.equal(lengths, size), message, lengths))
            with tf.control_dependencies(checks):
                lengths = tf.cast(tf.identity(lengths), self.spec.row_splits_dtype)
                if size is None:
                    rows = tf.RaggedTensor.from_row_lengths(rows, lengths, validate=False)
                else:
                    width, count = tf.constant(size, lengths.dtype), tf.size(lengths, lengths.dtype)
                    rows = tf.RaggedTensor.from_uniform_row_length(rows, width, count, False)
            counted = key
        return rows

    def _join_sparse(
        self, indices: tf.Tensor, values: tf.Tensor, shape: tf.Tensor
    ) -> tf.SparseTensor:
        declared = tf.constant([size or -1 for size in self.spec.shape], tf.int64)
        prefix = f"Input `{self.name}`:"
        checks = [
            assertion(
                (shape >= 0) & ((declared < 0) | tf.equal(shape, declared)),
                f"{prefix} `{self.keys[2]}` must match {self.spec.shape}. Received:",
                shape,
            ),
            assertion(
                tf.equal(tf.shape(indices)[0], tf.size(values)),
                f"{prefix} `{self.keys[0]}` must have a row for each of `{self.keys[1]}`.",
            ),
            assertion(
                (indices >= 0) & (indices < shape),
                f"{prefix} `{self.keys[0]}` must lie within `{self.keys[2]}`, which is",
                shape,
            ),
        ]
        return tf.sparse.reorder(tracing.after(checks, tf.SparseTensor(indices, values, shape)))

    @functools.cached_property
    def _convert_quickly(self) -> quick.Converter:
        return quick.converter(self.spec)

    def to_arrays(self, value: Any) -> dict[str, np.ndarray]:
        """`split` for what a caller passes: lists, arrays or tensors."""
        if arrays := self._convert_quickly(value):
            return dict(zip(self.keys, arrays, strict=True))
        if self.is_sparse and isinstance(value, Mapping) and set(value) == set(_SPARSE_PARTS):
            parts = zip(self.tensor_specs().items(), _SPARSE_PARTS, strict=True)
            return {key: Field(key, s).to_arrays(value[part])[key] for (key, s), part in parts}
        if self.is_sparse or tf.is_tensor(value) or is_numeric_array(value):
            tensors = self.split(convert.conform(value, self.spec, self.name))
            return {k: np.asarray(t.numpy(), t.dtype.as_numpy_dtype) for k, t in tensors.items()}
        # Straight to NumPy: building a RaggedTensor would double the latency of a small request.
        values, lengths = lists.split(lists.as_lists(value), self.spec, self.name)
        values = values.astype(self.dtype.as_numpy_dtype, copy=False)
        return dict(zip(self.keys, [values, *lengths], strict=True))

    def to_lists(self, arrays: Mapping[str, np.ndarray]) -> Any:
        """Nested lists from the dense parts. A sparse tensor becomes a dict of its three parts."""
        if len(self.keys) == 1:
            return _array_to_lists(arrays[self.keys[0]])
        parts = [_array_to_lists(arrays[key]) for key in self.keys]
        if self.is_sparse:
            return dict(zip(_SPARSE_PARTS, parts, strict=True))
        rows = parts[0]
        for lengths in reversed(parts[1:]):
            bounds = itertools.pairwise(itertools.accumulate(lengths, initial=0))
            rows = [rows[start:stop] for start, stop in bounds]
        return rows


def require_equal_batches(fields: list[Field], values: list[Any]) -> list[tf.Operation]:
    """Checks that all inputs have as many rows: a single row would be silently broadcast."""
    sizes = [
        (f.name, count_rows(v)) for f, v in zip(fields, values, strict=True) if f.spec.shape.rank
    ]
    return [
        assertion(
            tf.equal(size, other),
            f"Inputs `{name}` and `{other_name}` must have the same number of rows. Received:",
            size,
            other,
        )
        for (name, size), (other_name, other) in itertools.pairwise(sizes)
    ]


def _checked_shape(tensor: tf.Tensor, spec: tf.TensorSpec) -> tf.Tensor:
    """`tensor`, checked against `spec`: a server feeds whatever shape the request has."""
    if spec.shape.rank is None:
        return tensor
    with tf.name_scope(f"input_{spec.name}"):
        if spec.shape.rank > 1 and spec.shape[0] is None:
            # JSON writes any tensor without rows as `[]`, which arrives with one axis.
            empty = tf.constant([0, *(size or 0 for size in spec.shape[1:])])
            shape = tf.shape_n([tensor])[0]
            no_rows = tf.reduce_all(tf.equal(shape, 0))
            tensor = tf.reshape(tensor, tf.cond(no_rows, lambda: empty, lambda: shape))
        return tf.ensure_shape(tensor, spec.shape)


def is_numeric_array(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind in "biuf"


def text_or_bytes(value: bytes) -> str | bytes:
    """`value` as text where it is valid UTF-8, else unchanged."""
    try:
        return value.decode()
    except UnicodeDecodeError:
        return value


def _array_to_lists(array: np.ndarray | bytes) -> Any:
    if isinstance(array, bytes):  # A session returns a scalar string like this.
        return text_or_bytes(array)
    if array.dtype.hasobject:
        array = np.array(list(map(text_or_bytes, array.flat)), object).reshape(array.shape)
    return array.tolist()
