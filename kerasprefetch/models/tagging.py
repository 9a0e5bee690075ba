"""A ready-made tagger."""

from collections.abc import Mapping, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike

from kerasprefetch import _validation, layers, losses, metrics
from kerasprefetch._ops import text
from kerasprefetch._ops.tags import TagSet
from kerasprefetch.model import Model
from kerasprefetch.models import annealing, word_features

WordVectors = Mapping[str, ArrayLike] | tuple[Sequence[str], ArrayLike]

_SUBWORD_BINS = 2**17


def tagger(tags: int | Sequence[str], *, word_vectors: WordVectors | None = None) -> Model:
    """A compiled model from rows of words (input `words`) to `[batch, (words), tags]` scores.

    It needs no vocabulary and no tuning: call `fit` for about five epochs, on shuffled batches of
    32 sentences. Labels are tag ids or names. The learning rate falls to zero over each call of
    `fit`. The scores are those of a `kp.layers.CRF`, so their argmax is the best path.

    Args:
        tags: The names of the tags, or how many there are. The model reports `span_f1` for BIO or
            BIOES names, and `accuracy` otherwise.
        word_vectors: Pretrained vectors, as a dict from word to vector or as `(words, matrix)`.
            They are frozen and saved with the model. Words are matched in lower case, and the
            first of several that are then equal is used.

    >>> model = kp.models.tagger(["O", "B-PER"])
    >>> words, names = [["Ada", "writes"], ["Ask", "Ada"]], [["B-PER", "O"], ["O", "B-PER"]]
    >>> history = model.fit(words, names, epochs=10, verbose=0)
    >>> model.predict([["Ask", "Ada"]], verbose=0)[0].numpy().argmax(axis=1).tolist()
    [0, 1]
    """
    tag_set = TagSet(tags)
    size, per_token = tag_set.size, layers.MapValues
    bins = {"word": 2**18, "affixes": 2**15, "shape": 2**11, "window": min(2**19, 2**23 // size)}
    words = keras.Input((None,), dtype="string", ragged=True, name="words")
    features = word_features.WordFeatures(bins)(words)
    pieces = layers.Tokenize(lowercase=False, punctuation="keep")(features["lower"])
    features["subwords"] = layers.NGramHashing(_SUBWORD_BINS, (), (3, 4))(pieces)
    bins["subwords"] = _SUBWORD_BINS

    def bag(name: str, width: int, dropout: float, combiner: str = "sqrtn") -> Any:
        # Rows start at zero, so an unseen feature reads the same as one that dropout removed.
        table = layers.EmbeddingBag(
            bins[name], width, combiner, "zeros", dropout=dropout, name=name
        )
        return table(features[name])

    def join(*parts: Any) -> Any:
        return layers.RaggedConcat(axis=-1)(list(parts))

    # Most entities in new text are unseen, so span tagging needs stronger regularization.
    strength = 2 if tag_set.types else 1
    word = bag("word", 32, 0.1 + 0.1 * strength)
    x = join(word, bag("subwords", 32, 0.2), bag("affixes", 24, 0.1))
    # Hiding whole words teaches the model to tag unknown ones from their context and shape.
    x = per_token(keras.layers.Dropout(0.1 * strength, noise_shape=(None, 1)))(x)
    parts = [x, layers.EmbeddingBag(bins["shape"], 16, "sqrtn", name="shape")(features["shape"])]
    if word_vectors is not None:
        parts.append(_pretrained(features["lower"], word_vectors))
    x = per_token(keras.layers.Dropout(0.3))(join(*parts))
    summary = layers.RaggedPooling("max")(per_token(keras.layers.Dense(48, "relu"))(x))
    x = join(x, summary)

    lstm = keras.layers.Bidirectional(keras.layers.LSTM(64, return_sequences=True))
    encoded = per_token(keras.layers.Dropout(0.3))(layers.Padded(lstm)(x))
    deep = per_token(keras.layers.Dense(size))(join(encoded, x))
    # A linear model of the nearby words learns from fewer examples than the encoder does.
    linear = bag("window", size, 0.15 + 0.15 * strength, "sum")
    scores = per_token(keras.layers.Add())([deep, linear])
    output = layers.CRF(tag_set.config, name="crf", dtype="float32")(scores)

    model = annealing.AnnealedModel(words, output, name="tagger")
    # With so large an epsilon, a rare word's row moves little if the word is tagged well already.
    optimizer = annealing.AnnealedAdam(0.02, epsilon=3e-5 * strength)
    metric = metrics.SpanF1(tag_set.names) if tag_set.names and tag_set.types else "accuracy"
    model.compile(optimizer, losses.CRFLoss(), metrics=[metric])
    return model


def _pretrained(lower: Any, given: WordVectors) -> Any:
    """A trainable projection of each word's frozen vector, which is zero for an unknown word."""
    expected = "a dict from word to vector, or `(words, matrix)`, with finite vectors of one width"
    try:
        words, vectors = (
            (given.keys(), list(given.values())) if isinstance(given, Mapping) else given
        )
        keys = text.normalize(tf.constant(list(words), tf.string), lowercase=True).numpy()
        matrix = np.asarray(vectors, np.float32)
    except (TypeError, ValueError) as error:
        raise _validation.bad_argument("word_vectors", expected, given) from error
    if (
        matrix.ndim != 2
        or len(matrix) != len(keys)
        or not (matrix.any() and np.isfinite(matrix).all())
    ):
        raise _validation.bad_argument("word_vectors", expected, given)
    keys, firsts = np.unique(keys, return_index=True)
    # Sets of vectors differ in scale, and the learning rate suits this one.
    table = np.pad(matrix[firsts] * (0.1 / np.sqrt(np.square(matrix).mean())), [(1, 0), (0, 0)])
    # No normalized word holds a tab.
    lookup = keras.layers.StringLookup(vocabulary=[key.decode() for key in keys], oov_token="\t")
    frozen = layers.RaggedEmbedding(
        len(table), table.shape[1], "zeros", weights=table, trainable=False
    )
    project = keras.layers.Dense(64, use_bias=False)
    return layers.MapValues(project)(frozen(layers.MapValues(lookup)(lower)))
