"""Small models and data for the tests of `kp.Model`."""

import functools

import keras
import numpy as np
import tensorflow as tf

import kerasprefetch as kp

ragged = tf.ragged.constant

# In batches of 4, the last holds one row; ids repeat within and across rows; lengths are uneven.
IDS = [[1, 2, 2, 3, 7], [2], [], [4, 2], [5], [1, 1, 6, 7], [3, 5], [], [7, 6, 2]]
TAGS = [[id_ % 3 for id_ in row] for row in IDS]
TEXTS = [" ".join(f"w{id_}" for id_ in row) for row in IDS]
CLASSES = [len(row) % 3 for row in IDS]


@functools.cache
def two_replicas():
    # A second strategy on the same devices would number its collectives from the start again.
    return tf.distribute.MirroredStrategy(["CPU:1", "CPU:2"])


@functools.cache
def three_replicas():
    return tf.distribute.MirroredStrategy(["CPU:0", "CPU:1", "CPU:2"])


def assert_close(found, expected, atol=1e-4):
    close = functools.partial(np.testing.assert_allclose, atol=atol)
    tf.nest.map_structure(close, found, expected)


def logits_loss():
    return keras.losses.SparseCategoricalCrossentropy(from_logits=True)


def with_fixed_weights(model):
    rng = np.random.default_rng(0)
    model.set_weights([rng.normal(0, 0.5, weight.shape) for weight in model.weights])
    return model


def classifier(cls=kp.Model, rows=32):
    text = keras.Input((), dtype="string", name="text")
    ids = kp.layers.RaggedHashing(rows)(kp.layers.Tokenize()(text))
    return with_fixed_weights(
        cls(text, keras.layers.Dense(3)(kp.layers.EmbeddingBag(rows, 4)(ids)))
    )


def bag(rows=8, **kind):
    ids = keras.Input((None,), dtype="int64", name="ids", **kind)
    return with_fixed_weights(kp.Model(ids, kp.layers.EmbeddingBag(rows, 3)(ids)))


def tagger(cls=kp.Model):
    ids = keras.Input((None,), dtype="int64", ragged=True, name="ids")
    return with_fixed_weights(cls(ids, kp.layers.RaggedEmbedding(8, 3)(ids)))


@keras.saving.register_keras_serializable(package="tests")
class SubclassedTagger(kp.Model):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        start = np.random.default_rng(0).normal(0, 0.5, (8, 3))
        self.table = kp.layers.RaggedEmbedding(8, 3, keras.initializers.Constant(start))

    def call(self, ids):
        return self.table(ids)


def batches(x, y, size=4):
    return tf.data.Dataset.from_tensor_slices((x, y)).batch(size)


def texts(size=4):
    return batches(TEXTS, CLASSES, size)


def sentences(size=4):
    return batches(ragged(IDS, tf.int64), ragged(TAGS), size)


def crossentropies(logits, labels):
    logits = np.asarray(logits, "float64")
    return np.log(np.exp(logits).sum(1)) - logits[np.arange(len(logits)), labels]


def assert_same_weights(found, expected, atol=1e-5):
    for one, other in zip(found, expected, strict=True):
        np.testing.assert_allclose(one, other, atol=atol)
