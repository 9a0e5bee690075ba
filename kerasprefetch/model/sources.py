"""Whatever `fit`, `evaluate` and `predict` are given, as a dataset of batches."""

import math
import numbers
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from kerasprefetch import _validation
from kerasprefetch._compat import training as _compat
from kerasprefetch._values import batches as batches_
from kerasprefetch._values import lists
from kerasprefetch.model import functional, inputs


class Source(NamedTuple):
    """Batches, their number if it is known, and what to call around each epoch."""

    dataset: Any
    size: int | None = None
    on_epoch_begin: Callable[[], None] = lambda: None
    on_epoch_end: Callable[[], None] = lambda: None


def is_in_memory(x: Any) -> bool:
    """Whether `x` is a nest of arrays, tensors or lists, as opposed to a stream of batches."""
    return isinstance(x, (list, tuple, Mapping)) or hasattr(x, "shape")


def to_tensors(model: keras.Model, x: Any, y: Any, weights: Any) -> tuple[Any, Any, Any]:
    """Data in memory as `(x, y, sample_weight)` of tensors that agree on the number of rows."""
    x = inputs.to_tensors(model, x) if functional.has_plain_graph(model) else _nest_of_tensors(x)
    data = (x, _nest_of_tensors(y), _nest_of_tensors(weights))
    counts = {int(batches_.count(part)) for part in batches_.parts_with_rows(data)}
    if len(counts) != 1:
        raise ValueError(
            "`x`, `y` and `sample_weight` must all have the same number of rows. "
            f"Received parts with {sorted(counts)} rows"
        )
    return data


def _nest_of_tensors(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _nest_of_tensors(part) for key, part in value.items()}
    if isinstance(value, (list, tuple)) and not lists.is_plain_data(value):
        return tuple(map(_nest_of_tensors, value))
    tensor = inputs.as_tensor(value)
    wide = tensor is not None and tensor.dtype == tf.float64
    return tf.cast(tensor, keras.config.floatx()) if wide else tensor


def hold_out(model: keras.Model, data: tuple[Any, Any, Any], fraction: float) -> tuple[Any, Any]:
    """`(x, y, sample_weight)` cut in two, as `validation_split` asks."""
    if not is_in_memory(data[0]):
        raise ValueError(
            "`validation_split` needs data in memory. Pass `validation_data` with a "
            f"{type(data[0]).__name__}."
        )
    data = to_tensors(model, *data)
    total = int(batches_.count(data))
    kept = math.floor(total * (1 - fraction))
    if not 0 < kept < total:
        expected = f"a fraction that leaves some of the {total} rows on each side"
        raise _validation.bad_argument("validation_split", expected, fraction)
    return batches_.take(data, tf.range(kept)), batches_.take(data, tf.range(kept, total))


def read(
    model: keras.Model,
    x: Any,
    y: Any = None,
    weights: Any = None,
    *,
    batch_size: int | None = None,
    steps: int | None = None,
    shuffle: bool = False,
) -> Source:
    """The batches of `x`, which is any kind of data that Keras takes."""
    if is_in_memory(x):
        return _batch(to_tensors(model, x, y, weights), batch_size, steps, shuffle)
    if y is not None or weights is not None:
        raise ValueError(
            f"When `x` is a {type(x).__name__}, its batches must hold the labels and weights, "
            "as `(x, y)` or `(x, y, sample_weight)`. Do not pass `y` or `sample_weight`."
        )
    if isinstance(x, (tf.data.Dataset, tf.distribute.DistributedDataset)):
        size = int(x.cardinality() if callable(x.cardinality) else x.cardinality)
        if size == tf.data.INFINITE_CARDINALITY and steps is None:
            raise ValueError(
                "The dataset never ends. Pass `steps_per_epoch`, `validation_steps` or `steps`."
            )
        return Source(x, size if size >= 0 else None)
    adapter = _compat.get_data_adapter(x, shuffle=shuffle and isinstance(x, keras.utils.PyDataset))
    return Source(
        adapter.get_tf_dataset(), adapter.num_batches, adapter.on_epoch_begin, adapter.on_epoch_end
    )


def _batch(data: Any, batch_size: int | None, steps: int | None, shuffle: bool) -> Source:
    total = int(batches_.count(data))
    if batch_size is None:
        batch_size = max(math.ceil(total / steps), 1) if steps else 32
    batch_size = _validation.integer("batch_size", batch_size)
    # Sorted once, a sparse part need not be sorted for every batch.
    data = tf.nest.map_structure(
        lambda part: tf.sparse.reorder(part) if isinstance(part, tf.SparseTensor) else part, data
    )
    data = keras.tree.lists_to_tuples(keras.utils.pack_x_y_sample_weight(*data))
    positions = tf.data.Dataset.range(total)
    if shuffle and total:
        positions = positions.shuffle(total)
    take = tf.autograph.experimental.do_not_convert(lambda at: batches_.take(data, at, True))
    return Source(positions.batch(batch_size).map(take), math.ceil(total / batch_size))


def class_weights(model: keras.Model, class_weight: Any) -> Callable[[Any, Any], Any]:
    """A function from a batch's labels to the weight of each row or token."""
    valid = isinstance(class_weight, Mapping) and all(
        str(key).isdecimal() and isinstance(weight, numbers.Real) and math.isfinite(weight)
        for key, weight in class_weight.items()
    )
    if not valid:
        expected = "a dict from class ids of 0 or more to finite numbers"
        raise _validation.bad_argument("class_weight", expected, class_weight)
    outputs = getattr(model, "outputs", None)
    output_rank = len(outputs[0].shape) if outputs else None
    pairs = sorted((int(key), float(weight)) for key, weight in class_weight.items())

    def lookup(classes: tf.Tensor) -> tf.Tensor:
        ids = tf.cast(tf.round(classes) if classes.dtype.is_floating else classes, tf.int64)
        known, weights = zip(*pairs, (tf.int64.max, 1.0), strict=True)
        known = tf.constant(known, tf.int64)
        at = tf.reshape(tf.searchsorted(known, tf.reshape(ids, [-1])), tf.shape(ids))
        found = tf.where(tf.gather(known, at) == ids, tf.gather(weights, at), 1.0)
        return tf.ensure_shape(found, ids.shape)

    def weigh(y: Any, weights: Any) -> Any:
        if weights is not None:
            raise ValueError("Pass `class_weight` or `sample_weight`, not both.")
        if y is None or tf.nest.is_nested(y):
            raise ValueError("`class_weight` needs labels, for a model with a single output.")
        if isinstance(y, tf.SparseTensor):
            y = tf.RaggedTensor.from_sparse(y)
        width = y.shape[-1] if y.shape.rank > 1 else None
        values = y.flat_values if isinstance(y, tf.RaggedTensor) else y
        if width and values.shape.rank > 1 and output_rank in (None, y.shape.rank):
            values = values[..., 0] if width == 1 else tf.argmax(values, axis=-1)
        found = lookup(values)
        return y.with_flat_values(found) if isinstance(y, tf.RaggedTensor) else found

    return weigh
