"""The TypeSpecs of values, datasets and models."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from kerasprefetch import _validation
from kerasprefetch._values import lists, nests


def spec_of(value: Any) -> Any:
    """The TypeSpecs of a value, a dataset or a model, with the batch and the lengths left open.

    | given | spec |
    |---|---|
    | dense tensor or array | its first axis is open, the others stay |
    | `RaggedTensor` | its first axis and its ragged axes are open |
    | `SparseTensor` | every axis is open |
    | nested lists of scalars | one tensor, ragged from the second axis on (at most 16 axes) |
    | `tf.data.Dataset` | its elements', with the first axis open |
    | Keras model | its inputs', as declared, with the first axis open |
    | `TypeSpec` | itself |

    Args:
        value: Any of the above, or a nest (dicts, tuples, lists) of them and of `None`.

    Returns:
        The same nest, of `TensorSpec`, `RaggedTensorSpec` and `SparseTensorSpec`.

    >>> kp.spec_of({"ids": [[1, 2], [3]]})
    {'ids': RaggedTensorSpec(TensorShape([None, None]), tf.int32, 1, tf.int64)}
    """
    if value is None or isinstance(value, tf.TypeSpec):
        return value
    if lists.is_plain_data(value):
        return lists.spec_of(value)
    if isinstance(value, Mapping):
        return {key: spec_of(part) for key, part in value.items()}
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return type(value)(*map(spec_of, value))
    if isinstance(value, (list, tuple)):
        return (list if isinstance(value, list) else tuple)(map(spec_of, value))
    if isinstance(value, tf.data.Dataset):
        return tf.nest.map_structure(nests.open_batch, value.element_spec)
    if isinstance(value, tf.SparseTensor):
        rank = value.shape.rank
        return tf.SparseTensorSpec(None if rank is None else [None] * rank, value.dtype)
    if isinstance(value, (tf.Tensor, tf.RaggedTensor)):
        return nests.open_batch(tf.type_spec_from_value(value))
    if isinstance(value, np.ndarray):
        dtype = tf.string if value.dtype.kind in "OSU" else value.dtype
        return nests.open_batch(tf.TensorSpec(value.shape, dtype))
    if hasattr(value, "ragged") and hasattr(value, "sparse"):
        return _spec_of_keras_tensor(value)
    if hasattr(value, "layers") and hasattr(value, "built"):
        return _spec_of_model(value)
    if hasattr(value, "shape") and hasattr(value, "assign"):
        return nests.open_batch(tf.TensorSpec(value.shape, value.dtype))
    expected = "a tensor, an array, nested lists, a dataset, a model or a nest of them"
    raise _validation.bad_argument("value", expected, value)


def _spec_of_keras_tensor(tensor: Any) -> tf.TypeSpec:
    shape = tensor.shape
    if tensor.sparse:
        return nests.open_batch(tf.SparseTensorSpec(shape, tensor.dtype))
    if tensor.ragged and len(shape) > 1:
        ragged_rank = max([1, *(axis for axis, size in enumerate(shape) if size is None)])
        return nests.open_batch(tf.RaggedTensorSpec(shape, tensor.dtype, ragged_rank))
    return nests.open_batch(tf.TensorSpec(shape, tensor.dtype))


def declared_inputs(model: Any) -> Any:
    """The nest of `keras.Input`s of a functional or sequential model, else `None`."""
    flat = getattr(model, "inputs", None)
    if not isinstance(flat, list) or not flat:
        return None
    # `input` keeps the nest, but for a sequential model it is what an outer model fed to it.
    nest = getattr(model, "input", None)
    own = {id(part) for part in tf.nest.flatten(nest)} == {id(part) for part in flat}
    return nest if own and (len(flat) > 1 or isinstance(nest, Mapping)) else flat[0]


def _spec_of_model(model: Any) -> Any:
    inputs = declared_inputs(model)
    if inputs is None:
        inputs = getattr(model, "call_spec", None)
    if inputs is None:
        raise ValueError(
            f'Model "{model.name}" does not declare its inputs. Start it with a `keras.Input`, '
            "or derive it from `kp.Model` and call it once."
        )
    return spec_of(inputs)
