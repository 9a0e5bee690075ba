"""Small models and batches that the serving tests share."""

import keras
import tensorflow as tf

import kerasprefetch as kp

TEXTS = ["A fine film, truly.", "", "Ünïcode 日本語", b"bad \xff bytes\0", "dull dull dull"]
IDS = [[], [0, 7, 7], [3], []]


def ragged_input(name="ids", dtype="int64", shape=(None,)):
    return keras.Input(shape, dtype=dtype, ragged=True, name=name)


def text_model(bins=256):
    return keras.Sequential(
        [
            keras.Input((), dtype="string", name="text"),
            kp.layers.Tokenize(),
            kp.layers.NGramHashing(bins),
            kp.layers.EmbeddingBag(bins, 4, embeddings_initializer="glorot_normal"),
            keras.layers.Dense(3, activation="softmax"),
        ]
    )


def ids_model():
    return keras.Sequential([ragged_input(), kp.layers.EmbeddingBag(8, 2), keras.layers.Dense(2)])


def dense_model(bias=0.0):
    """Answers `bias` to a zero, which tells one export from another."""
    layer = keras.layers.Dense(1, bias_initializer=keras.initializers.Constant(bias))
    return keras.Sequential([keras.Input((1,), name="x"), layer])


def ragged(rows, dtype=tf.int64, **options):
    return tf.ragged.constant(rows, dtype, **options)
