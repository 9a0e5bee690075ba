"""The specs of a subclassed model's inputs, and their form in a `.keras` file."""

from typing import Any

import tensorflow as tf

from kerasprefetch import specs

VERSION = 1

_KINDS = {"dense": tf.TensorSpec, "ragged": tf.RaggedTensorSpec, "sparse": tf.SparseTensorSpec}


def of(x: Any) -> Any:
    """The specs of `x`, or `None` if it is not a nest of tensors."""
    try:
        return specs.spec_of(x)
    except ValueError:
        return None


def serialize(spec: Any) -> dict[str, Any] | None:
    """`spec` as JSON values, or `None` if there is none or it has no such form."""
    try:
        return None if spec is None else {"version": VERSION, "spec": _write(spec)}
    except TypeError:
        return None


def _write(spec: Any) -> Any:
    if spec is None:
        return None
    if type(spec) is dict and all(isinstance(key, str) for key in spec):
        return {"kind": "dict", "keys": list(spec), "parts": list(map(_write, spec.values()))}
    if type(spec) in (list, tuple):
        return {"kind": type(spec).__name__, "parts": list(map(_write, spec))}
    for kind, cls in _KINDS.items():
        if isinstance(spec, cls) and spec.shape.rank is not None:
            stored = {"kind": kind, "shape": spec.shape.as_list(), "dtype": spec.dtype.name}
            return stored | ({"ragged_rank": spec.ragged_rank} if kind == "ragged" else {})
    raise TypeError(f"{spec} cannot be stored.")


def deserialize(stored: dict[str, Any]) -> Any:
    """The inverse of `serialize`."""
    if stored["version"] > VERSION:
        raise ValueError(
            f"The model's inputs are stored in version {stored['version']}, and this release of "
            f"kerasprefetch reads up to version {VERSION}."
        )
    return _read(stored["spec"])


def _read(stored: Any) -> Any:
    if stored is None:
        return None
    kind = stored["kind"]
    if kind in _KINDS:
        return _KINDS[kind](**{key: value for key, value in stored.items() if key != "kind"})
    parts = list(map(_read, stored["parts"]))
    if kind == "dict":
        return dict(zip(stored["keys"], parts, strict=True))
    return tuple(parts) if kind == "tuple" else parts
