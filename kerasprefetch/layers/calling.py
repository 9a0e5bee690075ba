"""What `RaggedLayer` does around `call`: masks, conversions, output specs and regularizers."""

from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from kerasprefetch._compat.training import get_mask
from kerasprefetch._ops import padding, rows


def is_boolean(x: Any) -> bool:
    return hasattr(x, "dtype") and tf.as_dtype(x.dtype) == tf.bool


def apply_mask(x: Any, mask: Any, owner: str) -> tuple[Any, Any]:
    """`x` and the mask that the caller gave with it, in the form that `call` takes.

    A dense tensor keeps its mask. A ragged or sparse one loses the masked items here.
    """
    if isinstance(x, list | tuple):
        if not isinstance(mask, list | tuple) or len(mask) != len(x):
            raise ValueError(
                f"{owner} takes a list of masks, one for each of its {len(x)} inputs. "
                f"Received: mask={mask}"
            )
        pairs = [apply_mask(*pair, owner) for pair in zip(x, mask, strict=True)]
        return [part for part, _ in pairs], [own for _, own in pairs]
    # A Sequential passes on the mask that a tensor already carries, whatever its shape.
    if mask is None or not hasattr(x, "shape") or get_mask(x) is not None:
        return x, mask
    shape = tf.TensorShape(getattr(mask, "shape", ()))
    if shape.rank < 2 or not shape.is_compatible_with(x.shape[: shape.rank]):
        raise ValueError(
            f"{owner} takes a mask of shape [batch, tokens, ...] that matches the leading axes of "
            f"its input. Received: input of shape {x.shape}, mask of shape {shape}"
        )
    if isinstance(x, tf.RaggedTensor | tf.SparseTensor):
        return padding.drop_masked(x, mask), None
    if isinstance(mask, tf.RaggedTensor):
        return x, mask.to_tensor()
    return x, mask


def to_ragged(x: Any, *, even_dense: bool = False) -> Any:
    """A sparse or masked tensor as a ragged one. With `even_dense`, any tensor with rows."""
    if isinstance(x, np.ndarray):
        x = tf.convert_to_tensor(x)
    if not isinstance(x, tf.Tensor | tf.RaggedTensor | tf.SparseTensor):
        return x
    x = rows.unpad(x, get_mask(x), features=x.dtype.is_floating)
    if isinstance(x, tf.RaggedTensor) or not even_dense or x.shape.rank < 2:
        return x
    x = rows.sequences(x)
    return tf.RaggedTensor.from_nested_row_splits(
        x.flat_values, x.nested_row_splits, validate=False
    )


def traced_output(function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    """The symbolic results of `function`, in which a tensor with a `None` axis is ragged."""
    flat = keras.tree.flatten((args, kwargs))
    places = [i for i, x in enumerate(flat) if isinstance(x, keras.KerasTensor)]
    found = []

    def run(*tensors: Any) -> None:
        given = dict(zip(places, tensors, strict=True))
        filled = [given.get(i, x) for i, x in enumerate(flat)]
        real_args, real_kwargs = keras.tree.pack_sequence_as((args, kwargs), filled)
        found.append(keras.tree.map_structure(_symbolic, function(*real_args, **real_kwargs)))

    with keras.StatelessScope(), keras.SymbolicScope():
        tf.function(run, autograph=False).get_concrete_function(*(_spec(flat[i]) for i in places))
    return found[-1]


def _spec(x: keras.KerasTensor) -> tf.TypeSpec:
    if x.sparse:
        return tf.SparseTensorSpec(x.shape, x.dtype)
    mask = get_mask(x)
    masked_axes = 0 if mask is None else len(mask.shape) - 1
    shape = (*x.shape[:1], *[None] * masked_axes, *x.shape[1 + masked_axes :])
    depth = ragged_depth(shape)
    return tf.RaggedTensorSpec(shape, x.dtype, depth) if depth else tf.TensorSpec(shape, x.dtype)


def _symbolic(x: Any) -> keras.KerasTensor | None:
    if x is None:
        return None
    ragged, sparse = isinstance(x, tf.RaggedTensor), isinstance(x, tf.SparseTensor)
    return keras.KerasTensor(tuple(x.shape), x.dtype.name, ragged=ragged, sparse=sparse)


def ragged_depth(shape: Any) -> int:
    """The last axis that has no fixed size, or 0."""
    return max((axis for axis, size in enumerate(shape) if size is None), default=0)


def activity_losses(regularizer: Callable[..., Any], outputs: Any, owner: str) -> list[tf.Tensor]:
    """The penalty on the real items of each float output, divided by the number of rows."""
    outputs = [y for y in keras.tree.flatten(outputs) if y is not None]
    floats = [y for y in outputs if tf.as_dtype(y.dtype).is_floating]
    if not floats:
        raise ValueError(
            f"{owner} cannot use an `activity_regularizer`, which needs an output of floats. "
            f"Its outputs are of dtype {[tf.as_dtype(y.dtype).name for y in outputs]}"
        )
    losses = []
    for y in floats:
        if not isinstance(y, keras.KerasTensor):
            values = rows.flat_values(rows.unpad(y, get_mask(y), features=True))
            loss = regularizer(tf.cast(values, keras.backend.result_type(y.dtype, "float32")))
            count = rows.count_rows(y) if y.shape.rank else 1
            losses.append(tf.math.divide_no_nan(loss, tf.cast(count, loss.dtype)))
    return losses
