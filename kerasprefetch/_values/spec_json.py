"""Nests of specs as JSON values. TFRecord folders, exports and `.keras` files store this form."""

import collections
from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from kerasprefetch._values import nests

_KINDS = {"dense": tf.TensorSpec, "ragged": tf.RaggedTensorSpec, "sparse": tf.SparseTensorSpec}


def dump(spec: Any) -> dict[str, Any]:
    """`spec` as JSON values. Raises `TypeError` if it has no such form."""
    if nests.is_none(spec):
        return {"kind": "none"}
    if isinstance(spec, Mapping) and all(isinstance(key, str) for key in spec):
        return {"kind": "dict", "items": {key: dump(item) for key, item in spec.items()}}
    if isinstance(spec, (list, tuple)):
        items = [dump(item) for item in spec]
        if hasattr(spec, "_fields"):
            names = {"name": type(spec).__name__, "fields": list(spec._fields)}
            return {"kind": "namedtuple", **names, "items": items}
        return {"kind": "list" if isinstance(spec, list) else "tuple", "items": items}
    for kind, cls in _KINDS.items():
        if isinstance(spec, cls):
            shape = None if spec.shape.rank is None else spec.shape.as_list()
            node = {"kind": kind, "dtype": spec.dtype.name, "shape": shape}
            if kind == "ragged":
                node |= {"ragged_rank": spec.ragged_rank, "row_splits": spec.row_splits_dtype.name}
            return node
    raise TypeError(f"{spec} cannot be stored.")


def load(node: Mapping[str, Any] | None) -> Any:
    """The inverse of `dump`. It also reads the spelling of a `.keras` file's "call_spec"."""
    if node is None or node["kind"] == "none":
        return None
    kind = node["kind"]
    if kind == "ragged":
        splits = node.get("row_splits", "int64")
        return tf.RaggedTensorSpec(node["shape"], node["dtype"], node["ragged_rank"], splits)
    if kind in _KINDS:
        return _KINDS[kind](node["shape"], node["dtype"])
    items = node["parts"] if "parts" in node else node["items"]
    if kind == "dict":
        pairs = zip(node["keys"], items, strict=True) if "keys" in node else items.items()
        return {key: load(item) for key, item in pairs}
    if kind == "namedtuple":
        named: Any = collections.namedtuple(node["name"], node["fields"])  # type: ignore[misc]
        return named(*map(load, items))
    return {"list": list, "tuple": tuple}[kind](map(load, items))
