"""The rules that every layer keeps, as checks over a `Case`."""

from collections.abc import Callable
from dataclasses import dataclass

import keras
import numpy as np
import tensorflow as tf


@dataclass
class Case:
    """A layer, a batch for it, and the answer for one row in plain Python.

    `rows` should have empty rows first and last. `reference(layer, row)` may read the weights.
    """

    name: str
    make: Callable[..., keras.layers.Layer]
    rows: list
    dtype: str
    reference: Callable
    features: tuple = ()
    depth: int = 1

    def ragged(self, rows=None, splits=tf.int64):
        return tf.ragged.constant(
            self.rows if rows is None else rows,
            self.dtype,
            ragged_rank=self.depth,
            inner_shape=self.features,
            row_splits_dtype=splits,
        )

    def input(self, **kind):
        return keras.Input((None,) * self.depth + self.features, dtype=self.dtype, **kind)


def to_lists(x):
    if isinstance(x, tf.SparseTensor):
        x = tf.RaggedTensor.from_sparse(x)
    if getattr(x, "_keras_mask", None) is not None:
        x = tf.ragged.boolean_mask(x, x._keras_mask)
    if x.dtype in (tf.bfloat16, tf.float16):
        x = tf.cast(x, tf.float32)
    return x.to_list() if isinstance(x, tf.RaggedTensor) else np.asarray(x).tolist()


def assert_close(actual, expected, tolerance=1e-5):
    """Compares nested lists; `str` and `bytes` count as equal."""
    if isinstance(expected, list | np.ndarray):
        assert len(actual) == len(expected), (actual, expected)
        for a, e in zip(actual, expected, strict=True):
            assert_close(a, e, tolerance)
    elif isinstance(expected, float | np.floating):
        assert abs(actual - expected) <= tolerance * max(1, abs(expected)), (actual, expected)
    else:
        assert actual == (expected.encode() if isinstance(expected, str) else expected)


def assert_right(case, layer, result, rows=None, tolerance=1e-5):
    rows = case.rows if rows is None else rows
    assert_close(to_lists(result), [case.reference(layer, row) for row in rows], tolerance)


def masked(x):
    """`x` padded with a value that would show, and with a Keras mask."""
    dense = x.to_tensor("pad" if x.dtype == tf.string else 7)
    dense._keras_mask = x.with_flat_values(tf.ones(tf.shape(x.flat_values)[:1], bool)).to_tensor()
    return dense


KINDS = {
    "ragged": lambda x: x,
    "int32 splits": lambda x: x.with_row_splits_dtype(tf.int32),
    "sparse": lambda x: x.to_sparse(),
    "masked": masked,
}


def every_kind_eager_traced_and_mapped(case):
    layer, x = case.make(), case.ragged()
    spec = tf.RaggedTensorSpec([None, *x.shape[1:]], x.dtype, case.depth)
    for convert in KINDS.values():
        assert_right(case, layer, layer(convert(x)))

    def call(x):
        results = [layer(convert(x)) for convert in KINDS.values()]
        masks = [getattr(y, "_keras_mask", None) for y in results]
        pairs = zip(results, masks, strict=True)
        return tuple(y if m is None else tf.ragged.boolean_mask(y, m) for y, m in pairs)

    traced = tf.function(call, input_signature=[spec], autograph=False)
    for result in (*traced(x), *tf.data.Dataset.from_tensors(x).map(traced).get_single_element()):
        assert_right(case, layer, result)


def rows_are_independent_and_may_be_empty(case):
    layer = case.make()
    for rows in (*([row] for row in case.rows), case.rows[::-1], [[], []], []):
        assert_right(case, layer, layer(case.ragged(rows)), rows)


def declares_its_output(case):
    layer = case.make()
    for x, kind in ((case.ragged(), "ragged"), (case.ragged().to_sparse(), "sparse")):
        declared, actual = layer(case.input(**{kind: True})), layer(x)
        assert declared.dtype == actual.dtype.name
        assert actual.shape.is_compatible_with(declared.shape)
        assert declared.ragged == isinstance(actual, tf.RaggedTensor)


def mixed_precision(case):
    layer = case.make(dtype="mixed_bfloat16")
    result = layer(case.ragged())
    assert not result.dtype.is_floating or result.dtype == tf.bfloat16
    assert all(weight.dtype != "bfloat16" for weight in layer.weights)
    assert_right(case, layer, result, tolerance=0.05)


def config_and_file_round_trip(case, folder):
    layer, inputs = case.make(), case.input(ragged=True)
    config = layer.get_config()
    assert type(layer).from_config(config).get_config() == config
    keras.Model(inputs, layer(inputs)).save(folder / "layer.keras")
    assert_right(case, layer, keras.saving.load_model(folder / "layer.keras")(case.ragged()))
