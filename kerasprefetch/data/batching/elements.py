"""The parts of a dataset's elements: their names, their variable axes, and maps over them."""

from collections.abc import Callable, Mapping
from typing import Any

import tensorflow as tf

from kerasprefetch._values import nests

Transform = Callable[[tf.data.Dataset], tf.data.Dataset]


def map_parts(fn: Callable[[Any], Any], nest: Any) -> Any:
    """`nest` with `fn` applied to each part that is not `None`."""
    return tf.nest.map_structure(lambda part: None if nests.is_none(part) else fn(part), nest)


def children(nest: Any) -> dict[Any, Any]:
    """What lies one level down in a nest, by key, field name or index, in `tf.nest` order."""
    if isinstance(nest, Mapping):
        return {key: nest[key] for key in sorted(nest)}
    if isinstance(nest, tuple):
        return dict(zip(getattr(nest, "_fields", range(len(nest))), nest, strict=True))
    return dict(enumerate(tf.nest.flatten(nest))) if tf.nest.is_nested(nest) else {}


def named_parts(nest: Any, name: str = "element") -> dict[str, Any]:
    """The parts that are not `None`, in `tf.nest` order, by names such as `element[0]['ids']`."""
    if not tf.nest.is_nested(nest):
        return {} if nests.is_none(nest) else {name: nest}
    found = {}
    for key, child in children(nest).items():
        found.update(named_parts(child, f"{name}[{key!r}]"))
    return found


def parts(nest: Any) -> list[Any]:
    """The parts that are not `None`, in `tf.nest` order."""
    return [part for part in tf.nest.flatten(nest) if not nests.is_none(part)]


def check_parts(transform: str, dataset: Any, batched: bool = False) -> None:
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
        if batched and spec.shape.rank == 0:
            raise ValueError(
                f"`{transform}` with `batched=True` takes batches, whose parts all have an axis "
                f"of rows. Received: {name}={spec}"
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


def ragged_where_variable(part: Any) -> Any:
    """A dense or ragged `part` with no variable axis left in its flat values but the first."""
    return ragged_through(part, max(variable_axes(part), default=0))
