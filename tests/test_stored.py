"""What users stored with a release opens in every later one. Never regenerate these samples.

The TFRecord folder and the disk cache beside them are opened by the tests of `data`.
"""

import json
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf

import kerasprefetch as kp
from tests.versions import needs_recent_keras

STORED = Path(__file__).parent / "stored"
ANSWERS = json.loads((STORED / "answers_v1.json").read_text("utf-8"))
MODELS = json.loads((STORED / "model_answers_v1.json").read_text("utf-8"))


def test_a_keras_file_answers_and_trains_on():
    model = keras.saving.load_model(STORED / "model_v1.keras")
    probabilities = model.predict(ANSWERS["texts"], verbose=0)
    np.testing.assert_allclose(probabilities, ANSWERS["probabilities"], atol=1e-5)
    model.fit(ANSWERS["texts"], [0, 1, 1, 0], verbose=0)
    assert int(model.optimizer.iterations) == 4


def test_an_export_answers():
    answers = kp.serving.load(STORED / "export_v1")(ANSWERS["texts"])
    np.testing.assert_allclose(answers["output"], ANSWERS["probabilities"], atol=1e-5)
    assert [labels[0] for labels in answers["labels"]] == ["no", "yes", "yes", "no"]


def test_tokens_and_ids_stay_the_same():
    tokens = kp.layers.Tokenize()(tf.constant(ANSWERS["texts"]))
    assert [[token.decode() for token in row] for row in tokens.to_list()] == ANSWERS["tokens"]
    integers = tf.ragged.constant([[0, 1, -2, 2**40]], tf.int64)
    for name, ids in {
        "hashed": kp.layers.RaggedHashing(2**31)(tokens),
        "salted": kp.layers.RaggedHashing(2**31, 7, num_hashes=2)(tokens),
        "ngrams": kp.layers.NGramHashing(2**31, (1, 2, 3), (4,))(tokens),
        "integer_ngrams": kp.layers.NGramHashing(2**31)(integers),
    }.items():
        assert ids.to_list() == ANSWERS[name], name


@keras.saving.register_keras_serializable(package="tests")
class Scorer(kp.Model):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.bag, self.head = kp.layers.EmbeddingBag(8, 3), keras.layers.Dense(2)

    def call(self, x):
        return self.head(self.bag(x["ids"]) * x["extra"][0] + x["extra"][1])


@pytest.mark.parametrize("name", ["subclassed_v1.keras", "subclassed_input_spec_v1.keras"])
def test_a_subclassed_model_answers_and_knows_its_inputs(name):
    model = keras.saving.load_model(STORED / name)
    ids = tf.ragged.constant(MODELS["ids"], tf.int64)
    x = {"ids": ids, "extra": (tf.ones([3, 1]), tf.ones([3, 3]))}
    assert model.call_spec == kp.spec_of(x)
    np.testing.assert_allclose(model(x), MODELS["subclassed"], atol=1e-5)


@needs_recent_keras("cannot read the initializers in this file")
def test_a_recurrent_model_and_its_weights_file_answer_and_train_on():
    model = keras.saving.load_model(STORED / "recurrent_v1.keras")
    for _ in range(2):
        np.testing.assert_allclose(model(MODELS["ids"]), MODELS["recurrent"], atol=1e-5)
        model.train_on_batch(MODELS["ids"], np.ones((3, 8)))
        expected = MODELS["recurrent, one step on"]
        np.testing.assert_allclose(model(MODELS["ids"]), expected, atol=1e-4)
        model.load_weights(STORED / "recurrent_v1.weights.h5")


@pytest.mark.parametrize("name", MODELS["preset shapes"])
def test_the_presets_keep_their_weights(name):
    preset, num_classes = name.split()
    model = kp.models.text_classifier(int(num_classes), preset=preset)
    assert [list(weight.shape) for weight in model.weights] == MODELS["preset shapes"][name]
