"""The file in which a folder of records describes itself: a stored format."""

import collections
import dataclasses
import json
from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from kerasprefetch._values import nests

# Hidden from patterns such as `*.tfrecord*`, and from readers that pass over names with `_`.
NAME = "_dataset.json"
UNFINISHED = ".unfinished-"
FORMAT = "kerasprefetch.tfrecords"
VERSION = 1


@dataclasses.dataclass(frozen=True)
class Shard:
    name: str
    records: int
    size: int


@dataclasses.dataclass(frozen=True)
class Sidecar:
    spec: Any
    compression: str | None
    shards: list[Shard]


def dumps(sidecar: Sidecar) -> str:
    content = {
        "format": FORMAT,
        "version": VERSION,
        "compression": sidecar.compression,
        "shards": [dataclasses.asdict(shard) for shard in sidecar.shards],
        "spec": _spec_to_json(sidecar.spec),
    }
    return json.dumps(content, indent=1) + "\n"


def load(folder: str) -> Sidecar | None:
    """The description in `folder`, if it has one."""
    path = tf.io.gfile.join(folder, NAME)
    if not tf.io.gfile.exists(path):
        return None
    with tf.io.gfile.GFile(path, "rb") as file:
        text = file.read()
    try:
        content = json.loads(text)
        written_as = content["format"], content["version"]
        if written_as == (FORMAT, VERSION):
            shards = [
                Shard(s["name"], int(s["records"]), int(s["size"])) for s in content["shards"]
            ]
            return Sidecar(_spec_from_json(content["spec"]), content["compression"], shards)
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise ValueError(
            f"{path} is damaged ({error!r}). To read the records without it, give `spec` and a "
            "pattern for the shards."
        ) from None
    raise ValueError(
        f"{path} has version {written_as[1]} of format {written_as[0]}. This release reads "
        f"version {VERSION} of {FORMAT}: upgrade kerasprefetch."
    )


def _spec_to_json(spec: Any) -> dict[str, Any]:
    if nests.is_none(spec):
        return {"kind": "none"}
    if isinstance(spec, Mapping):
        return {"kind": "dict", "items": {key: _spec_to_json(item) for key, item in spec.items()}}
    if isinstance(spec, tuple):
        items = [_spec_to_json(item) for item in spec]
        if hasattr(spec, "_fields"):
            name = type(spec).__name__
            return {"kind": "namedtuple", "name": name, "fields": spec._fields, "items": items}
        return {"kind": "tuple", "items": items}
    part = {"dtype": spec.dtype.name, "shape": spec.shape.as_list()}
    if isinstance(spec, tf.RaggedTensorSpec):
        splits = spec.row_splits_dtype.name
        return {"kind": "ragged", **part, "ragged_rank": spec.ragged_rank, "row_splits": splits}
    return {"kind": "sparse" if isinstance(spec, tf.SparseTensorSpec) else "dense", **part}


def _spec_from_json(node: dict[str, Any]) -> Any:
    kind = node["kind"]
    if kind == "none":
        return None
    if kind == "dict":
        return {key: _spec_from_json(item) for key, item in node["items"].items()}
    if kind == "tuple":
        return tuple(map(_spec_from_json, node["items"]))
    if kind == "namedtuple":
        named: Any = collections.namedtuple(node["name"], node["fields"])  # type: ignore[misc]
        return named(*map(_spec_from_json, node["items"]))
    shape, dtype = node["shape"], tf.as_dtype(node["dtype"])
    if kind == "ragged":
        return tf.RaggedTensorSpec(shape, dtype, node["ragged_rank"], node["row_splits"])
    return {"dense": tf.TensorSpec, "sparse": tf.SparseTensorSpec}[kind](shape, dtype)
