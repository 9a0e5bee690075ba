"""The parts of a dataset's elements: their names, their variable axes, and maps over them."""

from collections.abc import Callable, Mapping
from typing import Any

import tensorflow as tf


Transform = Callable[[tf.data.Dataset], tf.data.Dataset]


def is_none(part: Any) -> bool:
    return part is None or isinstance(part, tf.NoneTensorSpec)


def in_graph(fn: Callable[..., Any]) -> Callable[..., Any]:
    """Marks a function of plain graph ops, which AutoGraph would only make slow to trace."""
    return tf.autograph.experimental.do_not_convert(fn)


def map_elements(dataset: tf.data.Dataset, fn: Callable[[Any], Any]) -> tf.data.Dataset:
    """`dataset.map`, with the element as one argument even when it is a tuple."""
    unpacked = type(dataset.element_spec) is tuple
    return dataset.map(in_graph(lambda *args: fn(args if unpacked else args[0])))


def map_parts(fn: Callable[[Any], Any], nest: Any) -> Any:
    """`nest` with `fn` applied to each part that is not `None`."""
    return tf.nest.map_structure(lambda part: None if is_none(part) else fn(part), nest)


def named_parts(nest: Any) -> dict[str, Any]:
    """The parts that are not `None`, in `tf.nest` order, by names such as `element[0]['ids']`."""

    def walk(name: str, value: Any) -> None:
        if not tf.nest.is_nested(value):
            if not is_none(value):
                found[name] = value
        elif isinstance(value, Mapping):
            for key in sorted(value):
                walk(f"{name}[{key!r}]", value[key])
        else:
            for index, item in enumerate(
                value if isinstance(value, tuple) else tf.nest.flatten(value)
            ):
                walk(f"{name}[{index}]", item)

    found: dict[str, Any] = {}
    walk("element", nest)
    return found


def check_parts(transform: str, dataset: Any) -> None:
    """Refuses anything but a dataset of dense, ragged, sparse and `None` parts of known rank."""
    if not isinstance(dataset, tf.data.Dataset):
        raise TypeError(f"`{transform}` takes a `tf.data.Dataset`. Received: {type(dataset)}")
    for name, spec in named_parts(dataset.element_spec).items():
        if not isinstance(spec, tf.TensorSpec | tf.RaggedTensorSpec | tf.SparseTensorSpec):
            raise TypeError(
                f"`{transform}` takes dense, ragged, sparse and `None` parts. "
                f"Received: {name}={spec}"
            )
        if spec.shape.rank is None:
            raise ValueError(
                f"`{transform}` needs the rank of every part, to tell which axes vary; declare it "
                f"with `tf.ensure_shape`. Received: {name}={spec}"
            )


def variable_axes(part: Any, start: int = 0) -> list[int]:
    """The axes of a value or spec, from `start` on, whose size is not fixed."""
    return [axis for axis, size in enumerate(part.shape) if size is None and axis >= start]


def ragged_through(part: Any, axis: int) -> Any:
    """A dense or ragged `part` made ragged up to `axis` at least, with int64 row splits."""
    if not isinstance(part, tf.RaggedTensor):
        return tf.RaggedTensor.from_tensor(part, ragged_rank=axis) if axis > 0 else part
    part = part.with_row_splits_dtype(tf.int64)
    return part.with_flat_values(ragged_through(part.flat_values, axis - part.ragged_rank))
