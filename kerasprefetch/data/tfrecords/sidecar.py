"""The file in which a folder of records describes itself: a stored format."""

import dataclasses
import json
from typing import Any

import tensorflow as tf

from kerasprefetch._values import spec_json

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
        "spec": spec_json.dump(sidecar.spec),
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
            return Sidecar(spec_json.load(content["spec"]), content["compression"], shards)
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise ValueError(
            f"{path} is damaged ({error!r}). To read the records without it, give `spec` and a "
            "pattern for the shards."
        ) from None
    raise ValueError(
        f"{path} has version {written_as[1]} of format {written_as[0]}. This release reads "
        f"version {VERSION} of {FORMAT}: upgrade kerasprefetch."
    )
