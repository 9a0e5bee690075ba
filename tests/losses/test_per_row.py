import keras
import keras_rs
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

import kerasprefetch as kp

ragged = tf.ragged.constant
SCORES = [[0.1, 0.9, 0.3], [-1.0, -2.0], [], [-0.5, -0.1, -0.7], [0.4]]
GAINS = [[1, 0, 2], [0, 1], [], [0, 0, 3], [1]]


def spread(y_true, y_pred):
    return tf.math.reduce_std(y_pred - y_true + 1e-3 * tf.range(tf.size(y_pred), dtype="float32"))


def alone(loss, labels=GAINS, scores=SCORES):
    pairs = zip(labels, scores, strict=True)
    return [
        float(loss(tf.constant([y], "float32"), tf.constant([p]))) if p else 0 for y, p in pairs
    ]


@pytest.mark.parametrize(
    "loss",
    [
        keras.losses.CategoricalCrossentropy(from_logits=True),
        keras_rs.losses.PairwiseLogisticLoss(),
        keras_rs.losses.PairwiseMeanSquaredError(),
        spread,
    ],
    ids=lambda loss: getattr(loss, "name", "a batch-level function"),
)
def test_value_and_gradient_are_those_of_each_row_alone(loss):
    scores = ragged(SCORES)

    def gradient(fn):
        with tf.GradientTape() as tape:
            tape.watch(scores.values)
            value = fn()
        return value, tf.convert_to_tensor(tape.gradient(value, scores.values))

    def one_by_one():
        rows = [i for i, row in enumerate(SCORES) if row]
        return sum(loss(tf.constant([GAINS[i]], "float32"), scores[i][None]) for i in rows) / 5

    traced = tf.function(lambda: gradient(lambda: kp.losses.PerRow(loss)(ragged(GAINS), scores)))
    for found, expected in zip(traced(), gradient(one_by_one), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-5)


@settings(max_examples=10)
@given(st.lists(st.lists(st.floats(-3, 3, width=32), max_size=4), min_size=1, max_size=5))
def test_listwise_crossentropy_equals_plain_python(rows):
    first = [[float(place == 0) for place in range(len(row))] for row in rows]
    expected = [np.log(np.exp(row).sum()) - row[0] if row else 0 for row in rows]
    loss = kp.losses.PerRow(keras.losses.CategoricalCrossentropy(True, reduction=None))
    found = loss(*(kp.data.from_lists(each, "float32") for each in (first, rows)))
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_every_form_of_labels_scores_and_weights():
    stock = keras_rs.losses.PairwiseHingeLoss()
    loss, values = kp.losses.PerRow(stock), np.array(alone(stock))
    scores, gains = ragged(SCORES), ragged(GAINS)
    masked = scores.to_tensor(9.0)
    masked._keras_mask = tf.sequence_mask(scores.row_lengths())
    column = scores.with_values(scores.values[:, None])
    forms = [(gains, masked), (gains.to_tensor(7), scores), (gains.to_sparse(), column)]
    assert [float(loss(*form)) for form in forms] == pytest.approx([values.mean()] * 3)
    weights = np.arange(5.0)
    assert float(loss(gains, scores, weights)) == pytest.approx((values * weights).mean())
    assert float(loss(gains, scores, tf.ones_like(scores) * 2)) == pytest.approx(2 * values.mean())


def scorer(width):
    ids = keras.Input((None,), dtype="int64", ragged=True)
    table = np.random.default_rng(0).normal(size=(6, width)).astype("float32")
    return kp.Model(ids, kp.layers.RaggedEmbedding(6, width, weights=table)(ids)), table


IDS = [[1, 2, 3], [4, 5], [0, 2, 5]]


def test_a_model_applies_a_stock_listwise_loss_and_metric_per_row(tmp_path):
    model, table = scorer(1)
    expected = np.mean([np.log(np.exp(table[row]).sum()) - table[row[1], 0] for row in IDS])
    best = np.mean([table[row].argmax() == 1 for row in IDS])
    model.compile("sgd", keras.losses.SparseCategoricalCrossentropy(True))
    assert model.evaluate(IDS, [1, 1, 1], verbose=0) == pytest.approx(expected)
    clicked = [[0, 1, 0], [0, 1], [0, 1, 0]]
    metrics = ["categorical_accuracy", kp.metrics.PerRow(keras_rs.metrics.MeanReciprocalRank())]
    model.compile("sgd", keras.losses.CategoricalCrossentropy(True), metrics=metrics)
    model.save(tmp_path / "model.keras")
    rank = np.mean([1 / np.sum(table[row] >= table[row[1]]) for row in IDS])
    found = keras.saving.load_model(tmp_path / "model.keras").evaluate(IDS, clicked, 2, verbose=0)
    assert found == pytest.approx([expected, best, rank])


def test_ctc_trains_on_ragged_targets_and_on_an_empty_one():
    model, table = scorer(3)
    targets = [[1, 2], [], [2]]
    values = [
        keras.losses.CTC()(np.array([[*t, 0]]), table[r][None])
        for r, t in zip(IDS, targets, strict=True)
    ]
    model.compile(keras.optimizers.SGD(0.5), keras.losses.CTC())
    losses = model.fit(IDS, targets, epochs=2, verbose=0).history["loss"]
    assert losses[1] < losses[0] == pytest.approx(np.mean(values))


def test_a_ranking_metric_counts_each_list_once():
    lists = [(y, p) for y, p in zip(GAINS, SCORES, strict=True) if p]
    values = [keras_rs.metrics.NDCG()(np.array([y], "f"), np.array([p], "f")) for y, p in lists]
    found = kp.metrics.PerRow(keras_rs.metrics.NDCG())(ragged(GAINS), ragged(SCORES))
    assert float(found) == pytest.approx(np.mean(values))


def test_what_would_be_meaningless_is_refused():
    for wrapper in (kp.losses.PerToken, kp.metrics.PerToken):
        with pytest.raises(ValueError, match=r"cannot be applied per token\. Use `PerRow`"):
            wrapper("categorical_crossentropy")(ragged(GAINS), ragged(SCORES))
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"differ in row.*\b1\b"):
        kp.losses.PerRow("categorical_crossentropy")(
            ragged([[1], [1]]), ragged([[1.0], [0.5, 0.5]])
        )


@pytest.mark.parametrize("form", [ragged, lambda rows: tf.constant([[1.0, 0.0]] * 2)])
def test_labels_and_weights_that_miss_an_item_name_their_row(form):
    scores, short = ragged([[0.5, 0.1], [0.1, 0.2, 0.3]]), form([[1.0, 0.0], [1.0]])
    for objective in (
        kp.losses.PerRow(keras_rs.losses.PairwiseHingeLoss()),
        kp.losses.PerRow("categorical_crossentropy"),
        kp.metrics.PerRow(keras_rs.metrics.NDCG()),
    ):
        with pytest.raises(tf.errors.InvalidArgumentError, match=r"`y_true` differ in row\] \[1"):
            objective(short, scores)
        with pytest.raises(tf.errors.InvalidArgumentError, match=r"weight` differ in row\] \[1"):
            objective(tf.ones_like(scores), scores, short)


def test_ctc_reads_all_of_a_dense_target_and_refuses_an_unknown_class():
    loss, scores = kp.losses.PerRow(keras.losses.CTC()), ragged([[[0.0, 1, 2]] * 2], ragged_rank=1)
    too_long = keras.losses.CTC()(np.array([[1, 2, 1]]), scores.to_tensor())
    assert float(loss(tf.constant([[1, 2, 1]]), scores)) == pytest.approx(float(too_long))
    with pytest.raises(tf.errors.InvalidArgumentError, match="outside the range of the classes"):
        loss(ragged([[3]]), scores)


def test_a_model_applies_keras_rs_per_row_by_itself():
    model, table = scorer(1)
    gains, loss = [[0, 2, 1], [1, 0], [0, 0, 3]], keras_rs.losses.PairwiseLogisticLoss()
    scores = [table[row, 0].tolist() for row in IDS]
    model.compile("sgd", loss, metrics=[keras_rs.metrics.NDCG()])
    expected = np.mean(alone(loss, gains, scores))
    ndcg = kp.metrics.PerRow(keras_rs.metrics.NDCG())(ragged(gains), ragged(scores))
    assert model.evaluate(IDS, gains, verbose=0) == pytest.approx([expected, float(ndcg)])


def test_unnamed_ranking_metrics_are_logged_under_their_classes():
    model, _ = scorer(1)
    rs = keras_rs.metrics
    given = [rs.NDCG(), rs.MeanReciprocalRank(), rs.RecallAtK(k=1), rs.NDCG(k=1, name="first")]
    model.compile("sgd", "mse", metrics=[kp.metrics.PerRow(metric) for metric in given])
    logs = model.evaluate(IDS, IDS, verbose=0, return_dict=True)
    assert set(logs) == {"loss", "ndcg", "mean_reciprocal_rank", "recall_at_k", "first"}
    stop = keras.callbacks.EarlyStopping("ndcg")
    stop.set_model(model)
    stop.on_epoch_end(0, logs)
    assert stop.monitor_op(1.0, 0.0)


@pytest.mark.parametrize(
    ("wrap", "expected"),
    [
        (kp.losses.PerRow, (1 / 2 + 3 * 4) / 2),
        (kp.losses.PerToken, (1 + 3 * 4) / 3),
        (kp.metrics.PerRow, (1 / 2 + 3 * 4) / 4),
        (kp.metrics.PerToken, (1 + 3 * 4) / 5),
    ],
)
def test_lists_of_uneven_rows_are_ragged(wrap, expected):
    found = wrap("mean_absolute_error")([[1.0, 2.0], [0.0]], [[1.0, 3.0], [4.0]], [1.0, 3.0])
    assert float(found) == pytest.approx(expected)


def test_a_list_of_tensors_reaches_the_metric_as_it_is():
    def both(y_true, y_pred):
        return sum(tf.reduce_mean(p - t, axis=-1) for t, p in zip(y_true, y_pred, strict=True))

    y_true = [tf.zeros([2, 3]), tf.zeros([2, 5])]
    assert float(kp.metrics.PerRow(both)(y_true, [part + 1 for part in y_true])) == 2
