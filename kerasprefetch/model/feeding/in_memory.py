"""Inputs, labels and weights in memory, as tensors with one number of rows."""

from collections.abc import Mapping, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from kerasprefetch._ops import rows
from kerasprefetch._values import batches, convert, frames, lists
from kerasprefetch.model import functional
from kerasprefetch.model.feeding import class_names, inputs

Data = tuple[Any, Any, Any]


def is_in_memory(x: Any) -> bool:
    """Whether `x` is a nest of arrays, tensors or columns, as opposed to a stream of batches."""
    is_stream = isinstance(x, keras.utils.PyDataset)
    return not is_stream and (
        isinstance(x, (Sequence, Mapping)) or hasattr(x, "shape") or hasattr(x, "to_pylist")
    )


def to_tensors(model: keras.Model, x: Any, y: Any, weights: Any) -> Data:
    """`(x, y, sample_weight)` as tensors. An error names the part and the row."""
    if functional.has_plain_graph(model):
        x = inputs.to_tensors(model, x)
    else:
        x = _undeclared(x, model.call_spec, "x")
    if not batches.parts_with_rows(x):
        raise ValueError(f"`x` must have a row for each example. Received: {x}")
    total = int(batches.count(x))
    y = class_names.to_ids(model, _targets(model, y, total, "y"))
    data = (x, y, _targets(model, weights, total, "sample_weight"))
    counts = {int(batches.count(part)) for part in batches.parts_with_rows(data)}
    if len(counts) != 1:
        raise ValueError(
            "`x`, `y` and `sample_weight` must all have the same number of rows. "
            f"Received parts with {sorted(counts)} rows"
        )
    return data


def lists_to_tensors(x: Any) -> Any:
    """The argument of a subclassed model's call, with lists, columns and text as tensors."""
    if type(x) is dict:
        return {key: lists_to_tensors(part) for key, part in x.items()}
    if type(x) in (list, tuple) and not (x and lists.is_plain_data(x)):
        return type(x)(map(lists_to_tensors, x))
    is_numbers = isinstance(x, np.ndarray) and x.dtype.kind not in "OSUT"
    is_column = isinstance(x, (list, np.ndarray)) or hasattr(x, "iloc") or hasattr(x, "to_pylist")
    return _undeclared(x, None, "x") if is_column and not is_numbers else x


def _undeclared(value: Any, spec: Any, name: str) -> Any:
    """A subclassed model's inputs. `spec` is what it has been called with, if anything."""
    if frames.is_frame(value):
        columns = frames.columns(value)
        if isinstance(spec, Mapping) and set(spec) <= set(columns):
            value = {key: columns[key] for key in spec}
        elif len(columns) > 1 and any(map(frames.holds_lists, columns.values())):
            value = columns
        else:
            value = frames.as_matrix(value)
    if isinstance(value, Mapping):
        known = spec if isinstance(spec, Mapping) else {}
        return {k: _undeclared(v, known.get(k), f"{name}[{k!r}]") for k, v in value.items()}
    if isinstance(value, (list, tuple)) and _are_inputs(value, spec):
        parts = spec if isinstance(spec, (list, tuple)) and len(spec) == len(value) else None
        return tuple(
            _undeclared(part, parts and parts[i], f"{name}[{i}]") for i, part in enumerate(value)
        )
    tensor = _tensor(value, name)
    if isinstance(spec, tf.RaggedTensorSpec) and _is_lists(value):
        # Lists stay ragged even if their rows happen to be equally long.
        if not tf.size(tensor):
            return convert.conform(value, spec, name)
        if tensor.shape.rank == spec.shape.rank:
            return rows.make_ragged(tensor, spec.ragged_rank)
    return tensor


def _is_lists(value: Any) -> bool:
    column = None if tf.is_tensor(value) else lists.as_column(value)
    return isinstance(column, (list, tuple)) or getattr(column, "dtype", None) == "O"


def _are_inputs(value: Sequence[Any], spec: Any) -> bool:
    """Whether a list holds several inputs, as opposed to the rows of one."""
    if not value or lists.is_plain_data(value) or lists.is_scalar(value[0]):
        return False
    if isinstance(spec, tf.RaggedTensorSpec) and len(value) > 1:
        return False
    sizes = {batches.count_rows(part) for part in value if not _is_nest(part)}
    return len(sizes - {None}) <= 1


def _is_nest(part: Any) -> bool:
    return isinstance(part, (list, tuple)) and any(hasattr(p, "ndim") for p in part[:1])


def _targets(model: keras.Model, value: Any, total: int, name: str) -> Any:
    """Labels or weights for `total` rows, in the structure that they were given in."""
    output = model.output if functional.has_plain_graph(model) else None
    if frames.is_frame(value):
        columns = frames.columns(value)
        keys = list(output) if isinstance(output, Mapping) else getattr(model, "output_names", ())
        named = {key: columns[key] for key in keys if key in columns}
        classes, labels = class_names.of(model), {str(key): part for key, part in columns.items()}
        if name == "y" and classes and labels.keys() >= set(classes):
            value = np.stack([lists.as_column(labels[key]) for key in classes], axis=1)
        else:
            value = named if named and tf.nest.is_nested(output) else frames.as_matrix(value)
    if isinstance(value, Mapping):
        return {k: _targets(model, part, total, f"{name}[{k!r}]") for k, part in value.items()}
    if isinstance(value, (list, tuple)) and _are_targets(value, total, output):
        return tuple(_targets(model, v, total, f"{name}[{i}]") for i, v in enumerate(value))
    return _tensor(value, name)


def _are_targets(value: Sequence[Any], total: int, output: Any) -> bool:
    """Whether a list holds the labels of several outputs, as opposed to the rows of one."""
    given = [part for part in value if part is not None]
    if not given or lists.is_scalar(given[0]):
        return False
    outputs, plain = keras.tree.flatten(output), lists.is_plain_data(value)
    if len(outputs) > 1 and len(value) <= len(outputs):
        return True
    columns = all(isinstance(p, Mapping) or batches.count_rows(p) == total for p in given)
    if len(value) != total:
        return not plain and (columns or isinstance(value, tuple))
    # If there are as many parts as rows, and each has that length too, only the model can tell.
    if output is None:
        return columns and not plain
    return columns and not plain and total == 1 and None not in outputs[0].shape[1:]


def _tensor(value: Any, name: str) -> Any:
    tensor = None if value is None else convert.infer(value, name)
    wide = tensor is not None and tensor.dtype == tf.float64
    return tf.cast(tensor, keras.config.floatx()) if wide else tensor
