import keras
import numpy as np
import pytest
import tensorflow as tf

import kerasprefetch as kp
from tests.model import toys
from tests.model.toys import CLASSES, IDS, TAGS, ragged

FLAT_IDS, FLAT_TAGS = (np.concatenate(rows).astype(int) for rows in (IDS, TAGS))


def evaluations(model, x, y, **kwargs):
    return [model.evaluate(x, y, size, 0, return_dict=True, **kwargs) for size in (1, 4, 9)]


def thrice(**logs):
    return [pytest.approx(logs, abs=1e-5)] * 3


@pytest.mark.parametrize("make", [toys.tagger, toys.SubclassedTagger])
@pytest.mark.parametrize("module", [keras.losses, kp.losses])
def test_loss_and_accuracy_are_means_over_tokens_at_any_batch_size(make, module):
    model = make()
    model.compile(loss=module.SparseCategoricalCrossentropy(True), metrics=["accuracy"])
    found = evaluations(model, ragged(IDS), ragged(TAGS))
    logits = model.get_weights()[0][FLAT_IDS]
    loss = toys.crossentropies(logits, FLAT_TAGS).mean()
    assert found == thrice(loss=loss, accuracy=np.mean(logits.argmax(1) == FLAT_TAGS))


class Probability(keras.Layer):
    def compute_output_spec(self, x):
        return keras.KerasTensor((None, None), ragged=True)

    def call(self, x):
        return x.with_flat_values(tf.sigmoid(x.flat_values[:, 0]))


def test_names_resolve_to_binary_for_one_number_a_token():
    inner = toys.tagger()
    model = kp.Model(inner.input, Probability()(inner.output))
    model.compile(loss="ce", metrics=["accuracy", "mae"])
    p, y = 1 / (1 + np.exp(-model.get_weights()[0][FLAT_IDS, 0])), FLAT_TAGS % 2
    loss = -np.mean(np.log(np.where(y, p, 1 - p)))
    expected = thrice(loss=loss, accuracy=np.mean((p > 0.5) == y), mae=np.abs(p - y).mean())
    assert evaluations(model, IDS, ragged(TAGS) % 2) == expected


def test_masked_dense_batches_are_weighted_by_their_real_tokens():
    ids = keras.Input((None,), dtype="int64")
    model = kp.Model(ids, keras.layers.Embedding(8, 3, mask_zero=True)(ids))
    model.compile(loss=toys.logits_loss())
    loss = toys.crossentropies(model.get_weights()[0][FLAT_IDS], FLAT_TAGS).mean()
    assert evaluations(model, ragged(IDS).to_tensor(), ragged(TAGS).to_tensor()) == thrice(
        loss=loss
    )
    assert evaluations(model, ragged(IDS), ragged(TAGS)) == thrice(loss=loss)


def test_each_output_has_its_own_divisor_and_penalties_are_added_once():
    ids = keras.Input((None,), dtype="int64", ragged=True)
    tags = kp.layers.RaggedEmbedding(8, 3, name="tags")(ids)
    topic = keras.layers.Dense(3, kernel_regularizer="l2", name="topic")
    model = kp.Model(ids, {"tags": tags, "topic": topic(kp.layers.RaggedPooling()(tags))})
    toys.with_fixed_weights(model).compile(
        loss={"tags": toys.logits_loss(), "topic": toys.logits_loss()},
        loss_weights={"tags": 2.0, "topic": 0.5},
    )
    outputs = model(IDS)
    of_tags = toys.crossentropies(outputs["tags"].values, FLAT_TAGS).mean()
    of_topic = toys.crossentropies(outputs["topic"], CLASSES).mean()
    loss = 2 * of_tags + 0.5 * of_topic + 0.01 * np.sum(topic.kernel.numpy() ** 2)
    found = evaluations(model, IDS, {"tags": TAGS, "topic": CLASSES})
    assert found == thrice(loss=loss, tags_loss=of_tags, topic_loss=of_topic)


def test_weights_by_row_reach_the_loss_and_the_weighted_metrics():
    model = toys.tagger()
    model.compile(loss=toys.logits_loss(), weighted_metrics=["accuracy"])
    logits = model.get_weights()[0][FLAT_IDS]
    weights = np.repeat(np.arange(9), list(map(len, IDS)))
    assert evaluations(model, IDS, TAGS, sample_weight=np.arange(9.0)) == thrice(
        loss=np.mean(toys.crossentropies(logits, FLAT_TAGS) * weights),
        accuracy=np.average(logits.argmax(1) == FLAT_TAGS, weights=weights),
    )


@pytest.mark.parametrize("one_hot", [False, True])
@pytest.mark.parametrize("per_token", [False, True])
def test_class_weight_weighs_each_label(one_hot, per_token):
    model = toys.tagger() if per_token else toys.bag(ragged=True)
    labels, flat = (ragged(TAGS), FLAT_TAGS) if per_token else (np.array(CLASSES),) * 2
    logits = model(IDS).values if per_token else model(IDS)
    expected = np.mean(toys.crossentropies(logits, flat) * np.array([0.5, 1, 4])[flat])
    loss = keras.losses.CategoricalCrossentropy(True) if one_hot else toys.logits_loss()
    model.compile(keras.optimizers.SGD(0.0), loss)
    labels = tf.one_hot(labels, 3) if one_hot else labels
    history = model.fit(IDS, labels, 4, class_weight={0: 0.5, 2: 4}, verbose=0).history
    assert history["loss"] == [pytest.approx(expected, abs=1e-5)]


def test_a_users_own_loss_and_metric_see_whole_rows():
    def row_sum(y_true, y_pred):
        return tf.reduce_sum(tf.cast(y_true, tf.float32), axis=1)

    def each_tag(y_true, y_pred):
        return y_true * 1.0

    model = toys.tagger()
    model.compile(loss=row_sum, metrics=[row_sum])
    mean = FLAT_TAGS.sum() / len(TAGS)
    assert evaluations(model, IDS, TAGS) == thrice(loss=mean, row_sum=mean)
    model.compile(loss=each_tag)
    assert evaluations(model, IDS, TAGS) == thrice(loss=FLAT_TAGS.mean())


def test_a_custom_compute_loss_is_reported():
    class Shifted(kp.Model):
        def compute_loss(self, x, y, y_pred, sample_weight=None, training=True):
            return super().compute_loss(x, y, y_pred, sample_weight, training) + 5

    model = toys.tagger(Shifted)
    model.compile(loss=toys.logits_loss())
    loss = toys.crossentropies(model.get_weights()[0][FLAT_IDS], FLAT_TAGS).mean()
    assert evaluations(model, IDS, TAGS) == thrice(loss=loss + 5)


def test_a_batch_of_empty_rows_has_no_loss_and_changes_nothing():
    model = toys.tagger()
    model.compile("sgd", toys.logits_loss(), metrics=["accuracy"])
    before, nothing = model.get_weights(), ragged([[], []], tf.int64, ragged_rank=1)
    assert model.fit(nothing, nothing, verbose=0).history == {"loss": [0], "accuracy": [0]}
    toys.assert_same_weights(model.get_weights(), before)


def test_predict_joins_ragged_and_dense_outputs_in_order():
    ids = keras.Input((None,), dtype="int64", ragged=True)
    vectors = kp.layers.RaggedEmbedding(8, 3)(ids)
    model = kp.Model(ids, {"each": vectors, "sum": kp.layers.RaggedPooling("sum")(vectors)})
    table, found = model.get_weights()[0], model.predict(IDS, 2, verbose=1)
    assert found["each"].to_list() == [table[row].tolist() for row in IDS]
    assert isinstance(found["sum"], np.ndarray)
    np.testing.assert_allclose(found["sum"], [table[row].sum(0) for row in IDS], atol=1e-6)


def test_predict_is_ragged_where_dense_batches_differ_in_width():
    x = keras.Input((None,))
    data = tf.data.Dataset.range(1, 3).map(lambda width: tf.ones([2, width]))
    assert kp.Model(x, x * 2).predict(data, verbose=0).to_list() == [[2], [2], [2, 2], [2, 2]]
