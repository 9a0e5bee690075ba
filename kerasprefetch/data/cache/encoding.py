"""Values as the bytes that `Disk` stores, with no pickle. Part of its stored format."""

import base64
import io
import json
from typing import Any

import numpy as np
import tensorflow as tf

from kerasprefetch import _validation

RAW, JSON = 0, 1
_MAX_DEPTH = 100


def encode(value: Any) -> tuple[int, bytes]:
    """The kind of encoding that `value` takes, and its bytes."""
    if isinstance(value, bytes):
        return RAW, value
    return JSON, json.dumps(_tagged(value, 0)).encode()


def decode(kind: int, data: bytes) -> Any:
    """The inverse of `encode`."""
    return data if kind == RAW else _untagged(json.loads(data))


def _tagged(value: Any, depth: int) -> Any:
    """A JSON scalar as it is, and anything else as a list of a tag and its parts."""
    if depth > _MAX_DEPTH:
        raise ValueError(f"`value` must be nested at most {_MAX_DEPTH} deep.")

    def tag(name: str, *parts: Any) -> list[Any]:
        return [name, *(_tagged(part, depth + 1) for part in parts)]

    if isinstance(value, np.ndarray | np.generic) and not value.dtype.hasobject:
        file = io.BytesIO()
        np.save(file, value, allow_pickle=False)
        return tag("array" if isinstance(value, np.ndarray) else "scalar", file.getvalue())
    if value is None or isinstance(value, int | float | str):
        return value
    if isinstance(value, bytes):
        return tag("bytes", base64.b64encode(value).decode())
    if isinstance(value, list | tuple):
        return tag("list" if isinstance(value, list) else "tuple", *value)
    if isinstance(value, dict):
        return tag("dict", *value.items())
    if isinstance(value, tf.Tensor):
        return tag("tensor", tf.io.serialize_tensor(value).numpy(), value.dtype.name)
    if isinstance(value, tf.RaggedTensor):
        return tag("ragged", value.values, value.row_splits)
    if isinstance(value, tf.SparseTensor):
        return tag("sparse", value.indices, value.values, value.dense_shape)
    expected = "a nest of tensors, arrays without objects, numbers, strings, bytes and None"
    raise _validation.bad_argument("value", expected, value)


_BUILDERS: dict[str, Any] = {
    "array": lambda data: np.load(io.BytesIO(data), allow_pickle=False),
    "scalar": lambda data: np.load(io.BytesIO(data), allow_pickle=False)[()],
    "bytes": base64.b64decode,
    "list": lambda *items: list(items),
    "tuple": lambda *items: items,
    "dict": lambda *items: dict(items),
    "tensor": lambda data, dtype: tf.io.parse_tensor(data, tf.as_dtype(dtype)),
    "ragged": tf.RaggedTensor.from_row_splits,
    "sparse": tf.SparseTensor,
}


def _untagged(node: Any) -> Any:
    return _BUILDERS[node[0]](*map(_untagged, node[1:])) if isinstance(node, list) else node
