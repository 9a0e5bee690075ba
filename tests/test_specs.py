import collections

import keras
import numpy as np
import pytest
import tensorflow as tf

import kerasprefetch as kp
from kerasprefetch._values import nests

Dense, Ragged, Sparse = tf.TensorSpec, tf.RaggedTensorSpec, tf.SparseTensorSpec


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (lambda: tf.zeros([4, 3]), Dense([None, 3])),
        (lambda: tf.constant(1), Dense([], tf.int32)),
        (lambda: tf.Variable([[1.0]]), Dense([None, 1])),
        (lambda: np.zeros((4, 3), "int64"), Dense([None, 3], tf.int64)),
        (lambda: np.array(["a", "bc"]), Dense([None], tf.string)),
        (lambda: "text", Dense([], tf.string)),
        (lambda: ["a", b"b"], Dense([None], tf.string)),
        (lambda: [[], [1], [2, 3]], Ragged([None, None], tf.int32)),
        (lambda: [[1, 2], [3, 4]], Ragged([None, None], tf.int32)),
        (lambda: [[2**40]], Ragged([None, None], tf.int64)),
        (lambda: [[1], [2.5]], Ragged([None, None], tf.float32)),
        (lambda: [[["a"], []], []], Ragged([None] * 3, tf.string)),
        (
            lambda: tf.ragged.constant([[[1.0, 2]], []], ragged_rank=1, row_splits_dtype=tf.int32),
            Ragged([None, None, 2], tf.float32, 1, tf.int32),
        ),
        (lambda: tf.sparse.from_dense([[1, 0]]), Sparse([None, None], tf.int32)),
        (lambda: Dense([2, 3]), Dense([2, 3])),
        (lambda: keras.Input((None, 3), ragged=True), Ragged([None, None, 3], tf.float32, 1)),
        (lambda: keras.Input((None, None), ragged=True), Ragged([None] * 3, tf.float32, 2)),
        (lambda: keras.Input((7,), sparse=True), Sparse([None, 7])),
        (lambda: keras.Input((None,), batch_size=8), Dense([None, None])),
    ],
)
def test_spec_of_opens_the_batch_and_the_lengths(make, expected):
    assert kp.spec_of(make()) == expected


def test_spec_of_keeps_the_nest():
    Pair = collections.namedtuple("Pair", "a b")
    spec = kp.spec_of({"x": Pair([1], None), "y": ([tf.zeros([2]), tf.zeros([2, 1])],)})
    assert spec == {
        "x": Pair(Dense([None], tf.int32), None),
        "y": ([Dense([None]), Dense([None, 1])],),
    }
    assert isinstance(spec["x"], Pair)


def test_spec_of_a_dataset_opens_a_fixed_batch():
    rows = {"ids": tf.ragged.constant([[1], [2, 3]]), "x": tf.zeros([2, 4])}
    dataset = tf.data.Dataset.from_tensor_slices(rows).batch(2, drop_remainder=True)
    assert kp.spec_of(dataset) == {"ids": Ragged([None, None], tf.int32), "x": Dense([None, 4])}


def test_spec_of_a_model_is_what_it_declares_even_inside_another():
    inner = keras.Sequential([keras.Input((2,), dtype="float64"), keras.layers.Dense(1)])
    inputs = {"x": keras.Input((2,), name="x"), "t": keras.Input((), dtype="string", name="t")}
    outer = keras.Model(inputs, [inner(inputs["x"]), keras.layers.Identity()(inputs["t"])])
    assert kp.spec_of(inner) == Dense([None, 2], tf.float64)
    assert kp.spec_of(outer) == {"x": Dense([None, 2]), "t": Dense([None], tf.string)}


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ([[], []], "no value to take a dtype from"),
        ([[1], ["a"]], "values of one type"),
        ([["a"], [1]], "1 in the place of a value"),
        ([[1], 2], "same depth"),
        (object(), "`value` must be a tensor"),
    ],
)
def test_spec_of_refuses_what_has_no_spec(value, message):
    with pytest.raises(ValueError, match=message):
        kp.spec_of(value)


def test_spec_of_refuses_endless_nesting_and_a_model_without_inputs():
    loop = []
    loop.append(loop)
    with pytest.raises(ValueError, match="at most 16 deep"):
        kp.spec_of(loop)
    with pytest.raises(ValueError, match='"bare" does not declare its inputs'):
        kp.spec_of(keras.Sequential([keras.layers.Dense(1)], name="bare"))


def test_unflatten_undoes_flatten_with_the_spec_of_a_dataset():
    nest = {"r": tf.ragged.constant([[1], []]), "n": None, "s": tf.sparse.from_dense([0, 5])}
    spec = tf.data.Dataset.from_tensors(nest).element_spec
    assert len(nests.flatten(nest)) == len(nests.flatten(spec)) == 5
    back = nests.unflatten(spec, nests.flatten(nest))
    assert back["r"].to_list() == [[1], []]
    assert back["n"] is None
    assert tf.sparse.to_dense(back["s"]).numpy().tolist() == [0, 5]
