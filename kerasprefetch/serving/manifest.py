"""What an export says about its signatures, so that a client needs neither weights nor Keras."""

import dataclasses
import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from kerasprefetch import _validation
from kerasprefetch.serving import folders
from kerasprefetch.serving.fields import Field

FORMAT_VERSION = 1
FILE = Path("assets.extra", "kerasprefetch.json")

_KINDS = {"dense": tf.TensorSpec, "ragged": tf.RaggedTensorSpec, "sparse": tf.SparseTensorSpec}


@dataclasses.dataclass(frozen=True)
class Signature:
    """The inputs and outputs of one signature. `by_row` says that each row is scored alone."""

    name: str
    inputs: list[Field]
    outputs: list[Field]
    by_row: bool

    def __post_init__(self) -> None:
        for side, fields in (("inputs", self.inputs), ("outputs", self.outputs)):
            keys = [key for field in fields for key in field.keys]
            repeated = sorted({key for key in keys if keys.count(key) > 1})
            if repeated:
                raise ValueError(
                    f"Two {side} of `{self.name}` would both be served as `{repeated[0]}`. Rename "
                    f"one of {[field.name for field in fields]}."
                )

    def bind(self, args: Sequence[Any], named: Mapping[str, Any]) -> list[Any]:
        """The value of each input, from arguments, keywords, or one dict or tuple of them."""
        names = [field.name for field in self.inputs]
        if len(args) == 1 and not named:
            if isinstance(args[0], Mapping) and not self._is_sparse_parts(args[0]):
                args, named = [], args[0]
            elif len(names) > 1 and isinstance(args[0], (list, tuple)):
                args = args[0]
        given = {**named, **dict(zip(names, args, strict=False))}
        twice = set(names[: len(args)]) & set(named)
        if len(args) > len(names) or twice or not all(name in given for name in names):
            raise ValueError(
                f"`{self.name}` takes the inputs {names}. Received: {len(args)} by position, and "
                f"{list(named)} by name"
            )
        return [given[name] for name in names]

    def _is_sparse_parts(self, value: Mapping[str, Any]) -> bool:
        return len(self.inputs) == 1 and self.inputs[0].is_sparse and "dense_shape" in value

    def encode(self, values: Sequence[Any]) -> dict[str, np.ndarray]:
        """The arrays of a request, from what `bind` gives."""
        arrays: dict[str, np.ndarray] = {}
        for field, value in zip(self.inputs, values, strict=True):
            arrays.update(field.to_arrays(value))
        return arrays

    def decode(self, arrays: Mapping[str, np.ndarray]) -> Any:
        """The arrays of a reply as lists: a single output by itself, several in a dict."""
        missing = [key for field in self.outputs for key in field.keys if key not in arrays]
        if missing:
            raise ValueError(f"A reply from `{self.name}` must hold {missing}. It has {[*arrays]}.")
        outputs = {field.name: field.to_lists(arrays) for field in self.outputs}
        return outputs if len(outputs) > 1 else outputs[self.outputs[0].name]


def _field_to_json(field: Field) -> dict[str, Any]:
    shape = field.spec.shape
    return {
        "name": field.name,
        "kind": "ragged" if field.is_ragged else "sparse" if field.is_sparse else "dense",
        "dtype": field.dtype.name,
        "shape": None if shape.rank is None else shape.as_list(),
        "tensors": field.keys,
    }


def _field_from_json(entry: Mapping[str, Any]) -> Field:
    depth = [len(entry["tensors"]) - 1] if entry["kind"] == "ragged" else []
    return Field(entry["name"], _KINDS[entry["kind"]](entry["shape"], entry["dtype"], *depth))


def write(folder: Path, signatures: Sequence[Signature]) -> None:
    """Describes `signatures` in the export at `folder`."""
    described = {
        signature.name: {
            "inputs": list(map(_field_to_json, signature.inputs)),
            "outputs": list(map(_field_to_json, signature.outputs)),
            "by_row": signature.by_row,
        }
        for signature in signatures
    }
    (folder / FILE).parent.mkdir(exist_ok=True)
    content = {"format_version": FORMAT_VERSION, "signatures": described}
    (folder / FILE).write_text(json.dumps(content, indent=1), "utf-8")


def read(path: str | os.PathLike[str], signature: str) -> tuple[Path, Signature]:
    """The export at `path`, or its highest version, and one of its signatures."""
    folder = folders.local_path(path)
    if not (folder / FILE).is_file() and (versions := folders.versions(folder)):
        folder = versions[max(versions)]
    if not (folder / FILE).is_file():
        raise FileNotFoundError(
            f"{folder} is not a folder that `kp.export` wrote: it lacks {FILE}."
        )
    try:
        content = json.loads((folder / FILE).read_text("utf-8"))
        version = content["format_version"]
        if version == FORMAT_VERSION:
            signatures = {
                name: Signature(
                    name,
                    list(map(_field_from_json, entry["inputs"])),
                    list(map(_field_from_json, entry["outputs"])),
                    entry["by_row"],
                )
                for name, entry in content["signatures"].items()
            }
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise ValueError(f"{folder / FILE} is damaged: {error!r}") from error
    if version != FORMAT_VERSION:
        raise ValueError(
            f"{folder} has format version {version}, and this release reads {FORMAT_VERSION}. "
            "Upgrade kerasprefetch."
        )
    return folder, signatures[_validation.one_of("signature", signature, signatures)]
