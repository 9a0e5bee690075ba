"""What the `length` argument means: which part of an element to measure, and how."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from kerasprefetch import _validation
from kerasprefetch.data.batching import elements

Length = str | int | Callable[..., Any] | None


def check(length: Any) -> None:
    """Refuses what could not be a `length` for any dataset."""
    if isinstance(length, bool) or not (isinstance(length, str | int | None) or callable(length)):
        raise _validation.bad_argument("length", "a key, a tuple index or a function", length)


def locate(spec: Any, length: str | int | None, batched: bool) -> tuple[int, int | None] | None:
    """The part to measure, as its place in `elements.parts(spec)` and an axis of one row.

    The axis is `None` where the part's value is the length. The result is `None` where `length`
    is `None` and nothing varies.
    """
    names = list(elements.named_parts(spec))
    name, chosen = ("element", spec) if length is None else _select(spec, length)
    candidates = elements.named_parts(chosen, name)
    for part_name, part in candidates.items():
        if axes := elements.variable_axes(part, batched):
            return names.index(part_name), axes[0] - batched
    for part_name, part in candidates.items():
        if isinstance(part, tf.SparseTensorSpec) and part.shape.rank > batched:
            return names.index(part_name), 0
    if length is None:
        return None
    scalar = isinstance(chosen, tf.TensorSpec) and chosen.shape.rank == batched
    if scalar and chosen.dtype.is_integer:
        return names.index(name), None
    raise ValueError(
        "`length` must name a part with a variable axis, or an integer that holds the length; "
        f"measure anything else with a function. Received: length={length!r}, which is {chosen}"
    )


def _select(spec: Any, length: str | int) -> tuple[str, Any]:
    """The name and spec of what `length` names. A key may lie at any depth: the nearest wins."""
    if isinstance(length, int) and isinstance(spec, tuple) and -len(spec) <= length < len(spec):
        key = list(elements.children(spec))[length]
        return f"element[{key!r}]", spec[length]
    queue = [("element", spec)]
    for name, nest in queue:
        for key, child in elements.children(nest).items():
            if key == length and (isinstance(key, str) or not isinstance(nest, tuple)):
                return f"{name}[{key!r}]", child
            queue.append((f"{name}[{key!r}]", child))
    known = ", ".join(elements.named_parts(spec))
    raise _validation.bad_argument("length", f"a key or a tuple index among {known}", length)


def call(length: Callable[..., Any], args: tuple[Any, ...], batched: bool) -> tf.Tensor:
    """The int64 result of the user's function: a scalar, or with `batched` one value per row."""
    result = length(*args)
    if isinstance(result, tf.Tensor | int):
        result = tf.convert_to_tensor(result)
        if result.dtype.is_integer and result.shape.rank in (None, batched):
            return tf.ensure_shape(tf.cast(result, tf.int64), [None] * batched)
    expected = "a vector with an integer for each row of a batch" if batched else "one integer"
    raise ValueError(f"The function `length` must return {expected}. Received: {result!r}")


def ragged_sizes(batch: tf.RaggedTensor, axis: int) -> tf.Tensor:
    """The largest size that each row of `batch` has along that row's `axis`."""
    sizes = batch.row_lengths(axis + 1)
    return tf.maximum(tf.reduce_max(sizes, list(range(1, axis + 1))), 0) if axis else sizes


def sparse_sizes(batch: tf.SparseTensor) -> tf.Tensor:
    """For each row of `batch`, the smallest shape that holds its entries."""
    ends, rows = batch.indices[:, 1:] + 1, batch.indices[:, 0]
    return tf.maximum(tf.math.unsorted_segment_max(ends, rows, batch.dense_shape[0]), 0)
