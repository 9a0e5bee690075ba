"""What users stored with a release opens in every later one. Never regenerate these samples.

The TFRecord folder and the disk cache beside them are opened by the tests of `data`.
"""

import json
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

import kerasprefetch as kp

STORED = Path(__file__).parent / "stored"
ANSWERS = json.loads((STORED / "answers_v1.json").read_text("utf-8"))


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
