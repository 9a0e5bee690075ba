import keras
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

import kerasprefetch as kp
from tests.losses.test_per_token import column, masked, ragged

token = st.tuples(st.integers(0, 2), st.permutations([0.0, 1.0, 2.0]), st.integers(0, 3))


@given(st.lists(st.lists(token, max_size=4), min_size=1, max_size=5), st.integers(1, 3))
def test_accuracy_counts_each_token_once_at_any_batch_size(rows, batch_size):
    plain, padded, weighted = (kp.metrics.SparseCategoricalAccuracy() for _ in range(3))
    for start in range(0, len(rows), batch_size):
        batch = rows[start : start + batch_size]
        y, scores = column(batch, 0, tf.int64), column(batch, 1, tf.float32, (3,))
        plain.update_state(y, scores)
        padded.update_state(y.to_tensor(), masked(scores))
        weighted.update_state(y, scores, column(batch, 2, tf.float32))

    hits = [(scores[label] == 2, weight) for row in rows for label, scores, weight in row]
    expected = sum(hit for hit, _ in hits) / max(len(hits), 1)
    assert [float(plain.result()), float(padded.result())] == pytest.approx([expected] * 2)
    expected = sum(hit * weight for hit, weight in hits) / max(sum(w for _, w in hits), 1)
    assert float(weighted.result()) == pytest.approx(expected)


@pytest.mark.parametrize("name", ["AUC", "Recall", "BinaryAccuracy", "RootMeanSquaredError"])
def test_any_stock_metric_equals_itself_on_the_tokens_and_on_dense_rows(name):
    y, p = np.array([1, 0, 1, 1, 0]), np.array([0.9, 0.6, 0.3, 0.7, 0.1], "float32")
    weights = np.array([2, 2, 2, 5, 5], "float32")
    expected = float(getattr(keras.metrics, name)()(y[:, None], p[:, None], weights))
    metric = kp.metrics.PerToken(getattr(keras.metrics, name)())
    rows = [tf.RaggedTensor.from_row_lengths(values, [3, 0, 2]) for values in (y, p)]
    assert float(metric(*rows, [2, 9, 5])) == pytest.approx(expected)
    metric.reset_state()
    assert float(metric.result()) == 0
    assert float(metric(y[:, None], p[:, None], weights)) == pytest.approx(expected)


def test_dense_batches_of_different_widths_count_tokens():
    metric = kp.metrics.SparseCategoricalAccuracy()
    metric.update_state([[0, 0, 0]], [[[1.0, 0.0]] * 3])
    metric.update_state([[1]], [[[1.0, 0.0]]])
    assert float(metric.result()) == 0.75


def test_bad_input():
    with pytest.raises(tf.errors.InvalidArgumentError, match="row 0 of"):
        kp.metrics.PerToken("mae")(ragged([[1], [1, 1]]), ragged([[1.0, 1.0], [1.0]]))
    with pytest.raises(ValueError, match="one kind of accuracy"):
        kp.metrics.PerToken("accuracy")
    with pytest.raises(ValueError, match="`metric` must be"):
        kp.metrics.PerToken(None)


def test_a_plain_keras_model_stops_early_and_reloads(tmp_path):
    ids = keras.Input((None,), dtype="int32", ragged=True)
    model = keras.Model(ids, kp.layers.RaggedEmbedding(3, 3)(ids))
    model.set_weights([np.eye(3)])
    top = kp.metrics.PerToken(keras.metrics.SparseTopKCategoricalAccuracy(1), name="top")
    metrics = [kp.metrics.SparseCategoricalAccuracy(name="hits"), top]
    model.compile("sgd", kp.losses.SparseCategoricalCrossentropy(True), metrics=metrics)
    x, y = ragged([[0, 1, 2], [1]]), ragged([[0, 1, 2], [2]])
    stop = keras.callbacks.EarlyStopping("hits", patience=1)
    assert model.fit(x, y, 1, 5, 0, [stop]).history["hits"] == [0.75, 0.75]

    model.save(tmp_path / "model.keras")
    logs = keras.saving.load_model(tmp_path / "model.keras").evaluate(x, y, 1, 0, return_dict=True)
    assert (logs["hits"], logs["top"]) == (0.75, 0.75)


def test_accuracy_leaves_out_the_ignored_class():
    config = kp.metrics.SparseCategoricalAccuracy(ignore_class=-100).get_config()
    accuracy = kp.metrics.SparseCategoricalAccuracy.from_config(config)
    scores = tf.ragged.constant([[[1.0, 0], [1, 0], [1, 0]], [[1, 0]]], ragged_rank=1)
    tags = tf.ragged.constant([[0, -100, -100], [1]])
    assert accuracy(tags, scores, sample_weight=[1, 3]) == 1 / 4


def test_losses_and_metrics_compile_with_xla_on_masked_dense_input():
    loss, accuracy = (
        kp.losses.SparseCategoricalCrossentropy(),
        kp.metrics.SparseCategoricalAccuracy(),
    )

    @tf.function(jit_compile=True)
    def step(tags, scores):
        with tf.GradientTape() as tape:
            tape.watch(scores)
            scores._keras_mask = tags >= 0
            value = loss(tags, scores)
        return value, accuracy(tags, scores), tape.gradient(value, scores)

    scores = tf.constant([[[0.8, 0.2], [0.6, 0.4]], [[0.5, 0.5], [np.nan, 0]]])
    value, correct, gradient = step(tf.constant([[0, 1], [1, -1]]), scores)
    np.testing.assert_allclose([value, correct], [-np.log([0.8, 0.4, 0.5]).mean(), 1 / 3], 1e-5)
    assert gradient[1, 1].numpy().tolist() == [0, 0]
