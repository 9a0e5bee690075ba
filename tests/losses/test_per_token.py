import math

import keras
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

import kerasprefetch as kp

ragged = tf.ragged.constant
number = st.floats(-3, 3, width=32)
token = st.tuples(st.integers(0, 2), st.lists(number, min_size=3, max_size=3), st.integers(0, 3))
batches = st.lists(st.lists(token, max_size=4), min_size=1, max_size=4)


def column(rows, index, dtype, inner=()):
    values = [[token[index] for token in row] for row in rows]
    return ragged(values, dtype, ragged_rank=1, inner_shape=inner)


def crossentropy(label, logits):
    return math.log(sum(map(math.exp, logits))) - logits[label]


def mean(values):
    return sum(values) / max(len(values), 1)


def masked(rows):
    dense = rows.to_tensor(default_value=7)
    dense._keras_mask = tf.sequence_mask(rows.row_lengths())
    return dense


@given(batches, st.sampled_from(["none", "row", "token", "padded"]))
def test_crossentropy_is_the_weighted_mean_over_real_tokens(rows, weighting):
    y, logits = column(rows, 0, tf.int32), column(rows, 1, tf.float32, (3,))
    by_token = column(rows, 2, tf.float32)
    weights, weight_of = {
        "none": (None, lambda row, token: 1),
        "row": (np.arange(len(rows)), lambda row, token: row),
        "token": (by_token, lambda row, token: token[2]),
        "padded": (by_token.to_tensor(9), lambda row, token: token[2]),
    }[weighting]
    if weighting == "padded" and weights.shape[1] == 1:
        weights = by_token
    terms = [crossentropy(*t[:2]) * weight_of(i, t) for i, row in enumerate(rows) for t in row]

    loss = kp.losses.SparseCategoricalCrossentropy(from_logits=True)
    for labels in (y, y.with_row_splits_dtype(tf.int32), y.to_sparse(), y.to_tensor(-1)):
        for predictions in (logits, masked(logits)):
            assert float(loss(labels, predictions, weights)) == pytest.approx(mean(terms), abs=1e-4)


@pytest.mark.parametrize("unit_axis", [False, True])
def test_one_number_a_token(unit_axis):
    y, p = ragged([[1, 0, 1], [], [0]]), ragged([[0.9, 0.2, 0.6], [], [0.5]])
    p = tf.expand_dims(p, -1) if unit_axis else p
    expected = -mean([math.log(0.9), math.log(0.8), math.log(0.6), math.log(0.5)])
    assert float(kp.losses.BinaryCrossentropy()(y, p)) == pytest.approx(expected, abs=1e-5)
    squares = [0.01, 0.04, 0.16, 0.25 * 3]
    found = kp.losses.MeanSquaredError()(y, p, [1.0, 5.0, 3.0])
    assert float(found) == pytest.approx(mean(squares), abs=1e-6)


def test_two_ragged_axes_take_weights_by_row_or_by_word():
    y, p = ragged([[[1, 2], [3]], [[4]]]), ragged([[[0.0, 0.0], [0.0]], [[0.0]]])
    loss = kp.losses.PerToken("mae")
    assert float(loss(y, p)) == 10 / 4
    assert float(loss(y, p, [1, 2])) == 14 / 4
    assert float(loss(y, p, ragged([[1, 0], [2]]))) == 11 / 4


def test_a_class_axis_that_is_ragged_in_name_only():
    p = ragged([[[0.5, 0.5], [0.1, 0.9]], [[0.8, 0.2]]])
    found = kp.losses.SparseCategoricalCrossentropy()(ragged([[0, 1], [0]]), p)
    assert float(found) == pytest.approx(-math.log(0.5 * 0.9 * 0.8) / 3, abs=1e-5)


@pytest.mark.parametrize(
    "inner",
    [
        keras.losses.Huber(0.5),
        keras.losses.CategoricalCrossentropy(label_smoothing=0.1),
        keras.losses.CosineSimilarity(),
        keras.losses.MeanSquaredError(reduction="sum"),
        keras.losses.MeanSquaredError(reduction="mean_with_sample_weight"),
    ],
    ids=lambda loss: f"{loss.name}-{loss.reduction}",
)
def test_any_stock_loss_equals_itself_on_the_tokens_and_on_dense_rows(inner):
    y, p = np.random.default_rng(0).dirichlet([1] * 3, (2, 5)).astype("float32")
    weights = np.array([2, 2, 2, 2, 5], "float32")
    expected = pytest.approx(float(inner(y, p, weights)), abs=1e-6)
    rows = [tf.RaggedTensor.from_row_lengths(values, [4, 0, 1]) for values in (y, p)]
    loss = kp.losses.PerToken(inner)
    assert float(loss(*rows, [2, 9, 5])) == expected
    assert float(loss(y, p, weights)) == expected


def test_no_reduction_gives_a_ragged_loss():
    loss = kp.losses.MeanSquaredError(reduction=None)
    found = loss(ragged([[1, 2], [], [3]]), ragged([[0.0, 0.0], [], [0.0]]))
    assert found.to_list() == [[1, 4], [], [9]]


def test_ignored_tokens_are_not_counted():
    loss = kp.losses.SparseCategoricalCrossentropy(ignore_class=-1)
    p = ragged([[[0.25, 0.75], [0.5, 0.5]]], ragged_rank=1)
    assert float(loss(ragged([[1, -1]]), p)) == pytest.approx(-math.log(0.75), abs=1e-5)


@pytest.mark.parametrize("rows", [0, 3])
def test_empty_rows_give_zero_and_finite_gradients(rows):
    kernel = tf.Variable(tf.ones([4, 3]))
    y = tf.RaggedTensor.from_row_lengths(tf.zeros([0], tf.int64), tf.zeros([rows], tf.int64))
    with tf.GradientTape() as tape:
        logits = y.with_values(tf.zeros([0, 4]) @ kernel)
        value = kp.losses.SparseCategoricalCrossentropy(from_logits=True)(y, logits)
    assert float(value) == 0
    np.testing.assert_array_equal(tape.gradient(value, kernel), np.zeros([4, 3]))


@pytest.mark.parametrize("run", [lambda f: f, tf.function], ids=["eager", "traced"])
@pytest.mark.parametrize(
    ("y", "p", "weights", "message"),
    [
        ([[1], [1, 1], [1]], [[1], [1], [1, 1]], None, "row 1 of the batch: 2 in `y_true`, 1 pre"),
        ([[1], [1], [1, 1]], [[1], [1], [1]], None, "row 2 of"),
        ([[1], [1]], [[1], [1], []], None, "`y_true` has 2 rows, and the predictions 3"),
        ([[[1], [1]], [], [[1], []]], [[[1], [1]], [], [[], [1]]], None, "row 2 of"),
        ([[1], [1, 1]], [[1], [1, 1]], [[1, 1], [1]], "`sample_weight` and .* row 0 of"),
        ([[1], [1, 1]], [[1], [1, 1]], [1, 1, 1], "`sample_weight` has 3 rows"),
    ],
)
def test_lengths_that_differ_name_the_first_such_row(run, y, p, weights, message):
    loss = run(kp.losses.MeanSquaredError().__call__)
    with pytest.raises(tf.errors.InvalidArgumentError, match=message):
        loss(ragged(y), ragged(p, tf.float32), weights and ragged(weights))


def test_shapes_that_cannot_be_lined_up_are_refused():
    loss, rows = kp.losses.MeanSquaredError(), ragged([[1.0], [1.0, 1.0]])
    with pytest.raises(ValueError, match="need labels for each token"):
        loss([1, 2], rows)
    with pytest.raises(ValueError, match="need predictions for each token"):
        loss(rows, [1.0, 2.0])
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"row 0 .* need a Keras mask"):
        loss(rows, rows.to_tensor())
    with pytest.raises(tf.errors.InvalidArgumentError, match="row 1 of"):
        loss([[1.0], [1.0]], rows)
    with pytest.raises(ValueError, match="`loss` must be"):
        kp.losses.PerToken(3)


@pytest.mark.parametrize(
    "loss",
    [
        kp.losses.SparseCategoricalCrossentropy(from_logits=True, ignore_class=0, name="tags"),
        kp.losses.BinaryCrossentropy(from_logits=True, label_smoothing=0.2),
        kp.losses.MeanSquaredError(reduction="sum"),
        kp.losses.PerToken(keras.losses.BinaryFocalCrossentropy(gamma=1.0, from_logits=True)),
        kp.losses.PerToken("mae", name="error"),
    ],
    ids=lambda loss: loss.name,
)
def test_a_plain_keras_model_trains_and_reloads(loss, tmp_path):
    width = 2 if loss.name == "tags" else 1
    ids = keras.Input((None,), dtype="int32", ragged=True)
    model = keras.Model(ids, kp.layers.RaggedEmbedding(4, width)(ids))
    model.compile(keras.optimizers.SGD(0.1), loss)
    x, y = ragged([[1, 2, 3], [], [1]]), ragged([[1, 0, 1], [], [1]])
    before = float(loss(y, model(x)))
    model.fit(x, y, epochs=2, verbose=0)
    model.save(tmp_path / "model.keras")

    loaded = keras.saving.load_model(tmp_path / "model.keras")
    assert (type(loaded.loss), loaded.loss.name) == (type(loss), loss.name)
    assert float(loaded.loss(y, loaded(x))) == float(loss(y, model(x))) < before
