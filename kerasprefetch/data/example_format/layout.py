"""How an element is laid out in a `tf.Example`: a stored format.

A part named `x` keeps its values, flattened, in the feature `x`. Each further axis `k` up to its
last variable one keeps its row lengths in `x_row_lengths_k`. A sparse part adds `x_indices` and
`x_dense_shape`. Integers and bools are int64 lists and floats are float lists, but float64 and
uint64 keep their bits in an int64 list, as nothing else in a `tf.Example` can hold them.

Every `spec` here describes one element, with no batch axis.
"""

import collections
import math
from collections.abc import Iterator, Mapping
from typing import Any

import tensorflow as tf

from kerasprefetch._values import nests

KEPT_AS_BITS = (tf.float64, tf.uint64)


def part_names(spec: Any) -> list[str]:
    """The feature name of each part of `spec`, in the order of `tf.nest.flatten`.

    A name is the part's keys and positions joined by "/". A dict directly inside the outer tuple
    leaves out its position unless names would clash, so that records of `(inputs, label)` name
    their features after a model's inputs.
    """
    paths = list(_paths(spec))
    short = [p[1:] if list(map(type, p[:2])) == [int, str] else p for p in paths]
    names = ["/".join(map(str, path)) or "value" for path in short]
    return names if len(set(names)) == len(names) else ["/".join(map(str, p)) for p in paths]


def stored_dtypes(spec: Any) -> dict[str, tf.DType]:
    """Every feature that a record of `spec` has, with its type. Refuses what cannot be stored."""
    features = [
        feature for name, part in named_parts(spec) for feature in features_of(name, part).items()
    ]
    for key, count in collections.Counter(key for key, _ in features).items():
        if count > 1:
            raise ValueError(f'Two parts would both be stored as feature "{key}". Rename one.')
    return dict(features)


def named_parts(spec: Any) -> list[tuple[str, Any]]:
    """The name and spec of each part that is not `None`."""
    named = zip(part_names(spec), tf.nest.flatten(spec), strict=True)
    return [(name, part) for name, part in named if not nests.is_none(part)]


def features_of(name: str, part: Any) -> dict[str, tf.DType]:
    """The features in which one part is stored, with their types."""
    if not isinstance(part, tf.TensorSpec | tf.RaggedTensorSpec | tf.SparseTensorSpec):
        raise ValueError(f'Part "{name}" must be dense, ragged or sparse. Received: {part}')
    if part.shape.rank is None:
        raise ValueError(f'Part "{name}" has no known rank. Give it one with `tf.ensure_shape`.')
    if part.dtype == tf.string:
        stored = tf.string
    elif part.dtype.is_integer or part.dtype.is_bool or part.dtype in KEPT_AS_BITS:
        stored = tf.int64
    elif part.dtype.is_floating:
        stored = tf.float32
    else:
        raise ValueError(
            f'Part "{name}" must hold strings, integers, bools or floats. '
            f"Received: {part.dtype.name}"
        )
    if isinstance(part, tf.SparseTensorSpec):
        return sparse_features(name, stored, tf.int64, tf.int64)
    last = last_ragged_axis(part)
    if not is_fixed(part) and not math.prod(part.shape[last + 1 :]):
        raise ValueError(f'Part "{name}" has no values to count its rows by. Received: {part}')
    return {name: stored} | {lengths_key(name, axis): tf.int64 for axis in range(1, last + 1)}


def is_fixed(part: Any) -> bool:
    dense = not isinstance(part, tf.SparseTensorSpec) and not getattr(part, "ragged_rank", 0)
    return dense and part.shape.is_fully_defined()


def last_ragged_axis(part: Any) -> int:
    variable = [axis for axis, size in enumerate(part.shape) if size is None]
    return max([getattr(part, "ragged_rank", 0), *variable])


def lengths_key(name: str, axis: int) -> str:
    return f"{name}_row_lengths_{axis}"


def sparse_features(name: str, values: Any, indices: Any, shape: Any) -> dict[str, Any]:
    """The three components of a sparse part, under the names of their features."""
    return {name: values, f"{name}_indices": indices, f"{name}_dense_shape": shape}


def _paths(nest: Any) -> Iterator[tuple[str | int, ...]]:
    items: list[tuple[Any, Any]]
    if isinstance(nest, Mapping):
        if not all(isinstance(key, str) for key in nest):
            raise ValueError(f"Features need strings as names. Received: keys {list(nest)}")
        items = [(str(key), nest[key]) for key in sorted(nest)]
    elif isinstance(nest, tuple | list):
        items = list(zip(getattr(nest, "_fields", range(len(nest))), nest, strict=True))
    else:
        yield ()
        return
    for key, item in items:
        yield from ((key, *path) for path in _paths(item))
