"""The requests that TensorFlow Serving runs before it takes traffic."""

import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from kerasprefetch import _validation
from kerasprefetch.serving import manifest, requests

FILE = Path("assets.extra", "tf_serving_warmup_requests")
# TensorFlow Serving refuses to load a model with more.
MAX_REQUESTS = 1000


def encode(warmup: Any, signature: manifest.Signature) -> list[dict[str, np.ndarray]]:
    """The arrays of each request: `warmup` is a batch, or a list or dataset of batches."""

    def request(batch: Any) -> dict[str, np.ndarray]:
        return signature.encode(signature.bind([batch], {}))

    def inputs_of(element: Any) -> Any:
        """Drops the labels and weights of a dataset that is meant for `fit`."""
        if not isinstance(element, tuple):
            return element
        is_inputs = len(element) == len(signature.inputs) and not tf.nest.is_nested(element[0])
        return element if is_inputs and len(element) > 1 else element[0]

    try:
        if isinstance(warmup, tf.data.Dataset):
            batches = list(map(inputs_of, itertools.islice(warmup, MAX_REQUESTS + 1)))
        else:
            try:
                return [request(warmup)]
            except ValueError:
                if not isinstance(warmup, list) or not warmup or np.isscalar(warmup[0]):
                    raise
            batches = warmup
        if 0 < len(batches) <= MAX_REQUESTS:
            return list(map(request, batches))
    except ValueError as error:
        raise ValueError(f"`warmup` must be a batch of inputs, or several. {error}") from None
    expected = f"1 to {MAX_REQUESTS} batches, which is TensorFlow Serving's limit"
    raise _validation.bad_argument("warmup", expected, warmup)


def _field(number: int, payload: bytes) -> bytes:
    """A length-delimited protobuf field."""
    head, size = [number << 3 | 2], len(payload)
    while size > 0x7F:
        head.append(size & 0x7F | 0x80)
        size >>= 7
    return bytes([*head, size]) + payload


def _prediction_log(signature: str, arrays: Mapping[str, np.ndarray]) -> bytes:
    # Four nested fields, written directly so that export does not need tensorflow-serving-api.
    model_spec = _field(1, _field(3, signature.encode()))
    inputs = [
        _field(2, _field(1, key.encode()) + _field(2, proto.SerializeToString()))
        for key, proto in zip(arrays, map(requests.tensor_proto, arrays.values()), strict=True)
    ]
    predict_log = _field(1, model_spec + b"".join(inputs))
    return _field(6, predict_log)


def write(folder: Path, signature: str, batches: Sequence[Mapping[str, np.ndarray]]) -> None:
    """Writes a `PredictionLog` record for each batch into the export at `folder`."""
    (folder / FILE).parent.mkdir(exist_ok=True)
    with tf.io.TFRecordWriter(str(folder / FILE)) as writer:
        for arrays in batches:
            writer.write(_prediction_log(signature, arrays))
