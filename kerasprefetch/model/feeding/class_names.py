"""Labels that are given as the names of classes."""

import numbers
import re
import reprlib
from typing import Any

import keras
import tensorflow as tf

from kerasprefetch import _validation
from kerasprefetch._ops import checks, rows
from kerasprefetch._values import lists


class ClassNames(list[str]):
    """The name of each class of a model's one output, and whether a row can have several."""

    def __init__(self, names: Any, multi_label: bool = False) -> None:
        given = lists.as_lists(names.numpy() if isinstance(names, tf.Tensor) else names)
        kinds = (str, bytes, numbers.Integral)
        if isinstance(given, (list, tuple, range)) and all(isinstance(n, kinds) for n in given):
            self.extend(n.decode() if isinstance(n, bytes) else str(n) for n in given)
        if not self or len(set(self)) < len(self):
            raise _validation.bad_argument("class_names", "a list of distinct names", names)
        self.multi_label = multi_label

    @property
    def are_numbers(self) -> bool:
        """Whether an integer label is a name, as with ratings from 1 to 5, and not a position."""
        return all(re.fullmatch(r"-?\d+", name) for name in self)


def of(model: keras.Model) -> ClassNames | None:
    """The names that `model` was made with. A user's own attribute of that name is not one."""
    names = getattr(model, "class_names", None)
    return names if isinstance(names, ClassNames) else None


def to_ids(model: keras.Model, y: Any) -> Any:
    """Labels as class ids, or as rows of 0 and 1 for several labels, if `model` has class names."""
    names = of(model)
    if names is None or y is None or tf.nest.is_nested(y):
        return y
    y = rows.unpad(y)
    is_matrix = isinstance(y, tf.Tensor) and y.shape.rank == 2
    if y.dtype != tf.string and is_matrix and y.shape[1] == len(names):
        return y
    if names.multi_label:
        y = rows.make_ragged(y if y.shape.rank > 1 else y[:, None], 1)
        if y.dtype == tf.string:
            y = tf.ragged.boolean_mask(y, y != "")  # Padding, or an empty cell.
        ids = _look_up(names, y.values, y.value_rowids())
        cells = tf.stack([tf.cast(y.value_rowids(), tf.int64), ids], axis=1)
        counts = tf.scatter_nd(cells, tf.ones(tf.shape(ids)), [y.nrows(tf.int64), len(names)])
        return tf.ensure_shape(tf.minimum(counts, 1), [None, len(names)])
    if y.shape.rank > 1:
        y = rows.make_ragged(y, 1)
        advice = "Each row must have one label. For several, pass `multi_label=True`"
        y = _require(y.row_lengths() == 1, advice, y.row_lengths(), tf.range(y.nrows()), y.values)
    return _look_up(names, y, tf.range(tf.size(y)))


def _look_up(names: ClassNames, labels: tf.Tensor, owners: tf.Tensor) -> tf.Tensor:
    if labels.dtype == tf.string or names.are_numbers:
        text = labels if labels.dtype == tf.string else tf.strings.as_string(_whole(labels))
        ids = tf.unique(tf.concat([list(names), text], 0), tf.int64).idx[len(names) :]
    else:
        ids = _whole(labels)
    shown = reprlib.Repr()
    shown.maxlist = shown.maxstring = 100
    demand = f"A label must be one of the classes {shown.repr(list(names))}"
    return _require((ids >= 0) & (ids < len(names)), demand, labels, owners, ids)


def _whole(labels: tf.Tensor) -> tf.Tensor:
    """Numbers as integers. One that is not whole becomes a number that is no class."""
    ids = tf.cast(labels, tf.int64)
    return tf.where(tf.cast(ids, labels.dtype) == labels, ids, tf.int64.min)


def _require(
    holds: tf.Tensor, demand: str, received: tf.Tensor, owners: tf.Tensor, result: tf.Tensor
) -> tf.Tensor:
    wrong = tf.where(~holds)[:1, 0]
    received, row = tf.gather(received, wrong), tf.gather(owners, wrong)
    if tf.executing_eagerly() and len(wrong):
        value = received.numpy().tolist()[0]
        value = value.decode(errors="replace") if isinstance(value, bytes) else value
        raise ValueError(f"{demand}. Received: {value!r} in row {int(row[0])} of `y`")
    return checks.require(holds, [f"{demand}. Received:", received, "in batch row", row], result)
