"""Telling the user what to write when a stock Keras layer is given ragged data."""

import contextlib
import traceback
import warnings
from collections.abc import Iterator
from typing import Any

import keras
import tensorflow as tf

from kerasprefetch._compat import training as _compat

_ADVICE = (
    "Wrap it: `kp.layers.MapValues(layer)` applies it to each token, and `kp.layers.Padded(layer)` "
    "along each row."
)
# These give no error of their own: they mix up the rows, or give NaN or -3.4e38 for an empty one.
_WRONG = (keras.layers.Flatten, keras.layers.Reshape)
_WRONG_IF_EMPTY = (keras.layers.GlobalAveragePooling1D, keras.layers.GlobalMaxPooling1D)


def check(graph: keras.Model) -> None:
    """Refuses a functional model in which a stock layer would be silently wrong on ragged data."""
    for node in _compat.nodes_of(graph):
        layer = node.operation
        if not any(tensor.ragged for tensor in node.input_tensors):
            continue
        if type(layer) in _WRONG:
            raise _refusal(layer)
        if type(layer) in _WRONG_IF_EMPTY:
            message = (
                f"{_title(layer)} is wrong for an empty ragged row. Use `kp.layers.RaggedPooling`."
            )
            warnings.warn(f"{message} Or: {_ADVICE}", stacklevel=3)


@contextlib.contextmanager
def explained() -> Iterator[None]:
    """Turns the error of a stock layer that was given a ragged tensor into advice."""
    try:
        yield
    except (AttributeError, NotImplementedError, TypeError, ValueError) as error:
        layer = None if _ADVICE in str(error) else _culprit(error)
        if layer is None:
            raise
        raise _refusal(layer, error) from error


def _culprit(error: BaseException | None) -> keras.Layer | None:
    """The outermost stock layer that held a ragged tensor when `error` was raised."""
    stock = [cls for cls in vars(keras.layers).values() if cls is not keras.layers.Lambda]
    found = None
    while error is not None:  # Keras hides its own frames from each error that it raises again.
        for frame, _ in traceback.walk_tb(error.__traceback__):
            layer, values = frame.f_locals.get("self"), frame.f_locals.values()
            if type(layer) in stock and any(map(_holds_ragged, values)):
                found = found or layer
        error = error.__context__
    return found


def _holds_ragged(value: Any) -> bool:
    parts = value if isinstance(value, (list, tuple)) else [value]
    return any(isinstance(part, tf.RaggedTensor) for part in parts)


def _title(layer: keras.Layer) -> str:
    return f"{type(layer).__name__} `{layer.name}`"


def _refusal(layer: keras.Layer, cause: Exception | None = None) -> ValueError:
    detail = "" if cause is None else f" It failed with: {cause}"
    return ValueError(f"{_title(layer)} does not take ragged data. {_ADVICE}{detail}")
