"""A ready-made tagger, and the model that finds its entities in raw text."""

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
from kerasprefetch.models import annealing, tagging_layers

WordVectors = Mapping[str, ArrayLike] | tuple[Sequence[str], ArrayLike]

_SUBWORD_BINS = 2**17
# What the usual corpora keep as one token.
_WHOLE_TOKENS = (
    r"(?:https?://|www\.)\S*[\pL\pN/]",
    r"[\w.+-]+@[\w-]+(?:\.[\w-]+)+",
    r"\B[@#][\pL\pN_]+",
    r"\pN+(?:[.,:]\pN+)+",
    r"(?:\p{Lu}\.){2,}",
    r"\b(?:['’](?:s|re|ve|ll|d|m))\b|n['’]t\b",
    r"[\x{1F1E6}-\x{1F1FF}]{2}",
    r"\p{So}(?:[\x{FE0F}\x{1F3FB}-\x{1F3FF}]|\x{200D}\p{So})+",
)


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
    size, each = tag_set.size, layers.MapValues
    bins = {"word": 2**18, "affixes": 2**15, "shape": 2**11, "window": min(2**19, 2**23 // size)}
    words = keras.Input((None,), dtype="string", ragged=True, name="words")
    features = tagging_layers.WordFeatures(bins)(words)
    pieces = layers.Tokenize(lowercase=False, punctuation="keep")(features["lower"])
    features["subwords"] = layers.NGramHashing(_SUBWORD_BINS, (), (3, 4))(pieces)
    bins["subwords"] = _SUBWORD_BINS

    def bag(name: str, width: int, dropout: float, combiner: str = "sqrtn") -> Any:
        # Rows start at zero, so a feature that training never saw reads like one dropped there.
        table = layers.EmbeddingBag(
            bins[name], width, combiner, "zeros", dropout=dropout, name=name
        )
        return table(features[name])

    def join(*parts: Any) -> Any:
        return layers.RaggedConcat(axis=-1)(list(parts))

    # Most entities in new text are unseen, so memorizing words costs more than in other tagging.
    caution = 2 if tag_set.types else 1
    word = bag("word", 32, 0.1 + 0.1 * caution)
    x = join(word, bag("subwords", 32, 0.2), bag("affixes", 24, 0.1))
    # Hiding whole words teaches the model to tag unknown ones from their context and shape.
    x = each(keras.layers.Dropout(0.1 * caution, noise_shape=(None, 1)))(x)
    parts = [x, layers.EmbeddingBag(bins["shape"], 16, "sqrtn", name="shape")(features["shape"])]
    if word_vectors is not None:
        parts.append(_pretrained(features["lower"], word_vectors))
    x = each(keras.layers.Dropout(0.3))(join(*parts))
    summary = layers.RaggedPooling("max")(each(keras.layers.Dense(48, "relu"))(x))
    x = tagging_layers.AppendToTokens()(x, summary)

    lstm = keras.layers.Bidirectional(keras.layers.LSTM(64, return_sequences=True))
    encoded = each(keras.layers.Dropout(0.3))(layers.Padded(lstm)(x))
    deep = each(keras.layers.Dense(size))(join(encoded, x))
    # A linear model of the nearby words learns from few examples what the encoder needs many for.
    linear = bag("window", size, 0.15 + 0.15 * caution, "sum")
    scores = each(keras.layers.Add())([deep, linear])
    output = layers.CRF(tag_set.config, name="crf", dtype="float32")(scores)

    model = annealing.AnnealedModel(words, output, name="tagger")
    # With so large an epsilon, a rare word's row moves little if the word is tagged well already.
    optimizer = annealing.AnnealedAdam(0.02, epsilon=3e-5 * caution)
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


def entity_extractor(model: keras.Model, tokenizer: layers.Tokenize | None = None) -> Model:
    """A model from raw text (input `text`) to the entities that a tagger finds in it.

    It shares the tagger's weights, and `kp.export` serves it. Its outputs have a ragged row per
    text: `type`, `text`, `start`, `end` and `confidence`. The offsets count code points of the text
    as given. The confidence is the CRF's probability of exactly that span with that type.

    Args:
        model: What `tagger` returns, or any functional or sequential model from rows of words to
            the output of a `kp.layers.CRF` with BIO or BIOES tags.
        tokenizer: A `kp.layers.Tokenize` that splits text as the training data was split. The
            default keeps the case and splits off punctuation and endings such as `'s` and `n't`.
            It keeps URLs, e-mail addresses, `@names`, `#tags`, numbers, `U.S.` and emoji whole.

    >>> extractor = kp.models.entity_extractor(kp.models.tagger(["O", "B-PER"]))
    >>> sorted(extractor.output)
    ['confidence', 'end', 'start', 'text', 'type']
    """
    last = model
    while isinstance(last, keras.Model) and last.layers:
        last = last.layers[-1]
    if not isinstance(last, layers.CRF) or not TagSet(last.tags).types:
        expected = "a model whose last layer is a `kp.layers.CRF` with BIO or BIOES tag names"
        raise _validation.bad_argument("model", expected, model)
    if tokenizer is None:
        tokenizer = layers.Tokenize(lowercase=False, pattern=_WHOLE_TOKENS)
    if not isinstance(tokenizer, layers.Tokenize):
        raise _validation.bad_argument("tokenizer", "a `kp.layers.Tokenize`", tokenizer)
    tokenizer = layers.Tokenize.from_config(tokenizer.get_config() | {"offsets": True})

    texts = keras.Input((), dtype="string", name="text")
    words, starts, ends = tokenizer(texts)
    entities = tagging_layers.Entities()(model(words), texts, starts, ends)
    return Model(texts, entities, name="entity_extractor")
