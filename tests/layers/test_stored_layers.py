"""Saved sequence layers keep their answers.

`sequences_v1` was saved by the first release. `sequences_v2` has version 1 of the later layers.
Each has the answers of its model on `IDS`, in a JSON file beside it.
"""

import json
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

import kerasprefetch as kp
from tests.versions import RECENT_KERAS

STORED = Path(__file__).parent.parent / "stored"
IDS = tf.ragged.constant([[1, 2, 3], [], [4, 0]], tf.int64)


def sequences_v1():
    ids, x = keras.Input((None,), dtype="int64", ragged=True), keras.Input((None, 2))
    block = keras.Model(x, layers.Dense(2)(x + layers.MultiHeadAttention(1, 2)(x, x)))
    y = kp.layers.MapValues(layers.Dense(2))(kp.layers.RaggedEmbedding(5, 3, "he_normal")(ids))
    return keras.Model(ids, kp.layers.AttentionPooling(3)(kp.layers.Padded(block)(y)))


def sequences_v2():
    ids = keras.Input((None,), dtype="int64", ragged=True)
    x = kp.layers.RaggedEmbedding(11, 2, "he_normal")(kp.layers.RaggedCross(11)([ids, ids]))
    x = kp.layers.PositionEmbedding(9, from_end=True)(x)
    return keras.Model(ids, kp.layers.AttentionPooling(3)(x, kp.layers.RaggedPooling()(x)))


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("make", [sequences_v1, sequences_v2])
def test_a_stored_model_and_its_weights_answer_as_they_did(make):
    path, fresh = STORED / make.__name__, make()
    fresh.load_weights(f"{path}.weights.h5")
    expected = json.loads(path.with_suffix(".json").read_text())
    np.testing.assert_allclose(fresh(IDS), expected, atol=1e-5)
    if RECENT_KERAS:  # An older one cannot read the initializers in these files.
        loaded = keras.saving.load_model(f"{path}.keras")
        np.testing.assert_allclose(loaded(IDS), expected, atol=1e-5)


def test_the_hash_of_a_cross_is_unchanged():
    ids = kp.layers.RaggedCross(2**40)([tf.constant(["nz"]), tf.ragged.constant([[7, -1]])])
    assert ids.to_list() == [[983051691549, 358994621351]]
