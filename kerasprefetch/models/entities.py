"""The model that finds a tagger's entities in raw text."""

from typing import Any

import keras
import tensorflow as tf

from kerasprefetch import _validation, layers
from kerasprefetch._ops import chain, offsets, rows
from kerasprefetch._ops.tags import TagSet
from kerasprefetch.layers import base
from kerasprefetch.model import Model

# Common corpora keep each of these as one token. In RE2, `\w` and `\b` know only ASCII letters.
_WHOLE_TOKENS = (
    r"(?:https?://|\bwww\.)\S*[\pL\pN/]",
    r"[\pL\pN_.+-]+@[\pL\pN_-]+(?:\.[\pL\pN_-]+)+",
    r"\B[@#][\pL\pN_]+",
    r"\pN+(?:[.,:]\pN+)+",
    r"(?:\p{Lu}\.){2,}",
    r"(?i:['’](?:s|re|ve|ll|d|m)|n['’]t)\b",
    r"[\x{1F1E6}-\x{1F1FF}]{2}",
    r"\p{So}(?:[\x{FE0F}\x{1F3FB}-\x{1F3FF}]|\x{200D}\p{So})+",
)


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
    entities = Entities()(model(words), texts, starts, ends)
    return Model(texts, entities, name="entity_extractor")


@keras.saving.register_keras_serializable(package="kerasprefetch.models")
class Entities(layers.RaggedLayer):
    """Turns a CRF's output, the texts and their tokens' offsets into each text's entities."""

    stageable = False

    def compute_output_spec(self, *_: Any, **__: Any) -> dict[str, keras.KerasTensor]:
        dtypes = {"type": "string", "text": "string", "start": "int64", "end": "int64"}
        dtypes["confidence"] = "float32"
        return {name: base.symbolic((None, None), dtype) for name, dtype in dtypes.items()}

    def call(
        self,
        scores: tf.RaggedTensor,
        texts: tf.Tensor,
        starts: tf.RaggedTensor,
        ends: tf.RaggedTensor,
    ) -> dict[str, tf.RaggedTensor]:
        found = chain.of(scores)
        if found is None:
            raise ValueError("Entities need the output of a `kp.layers.CRF` itself.")
        spans = found.tags.spans(found.path)
        splits = tf.searchsorted(spans.firsts, starts.row_splits, out_type=tf.int64)
        start = rows.from_splits(tf.gather(starts.values, spans.firsts), splits)
        end = start.with_values(tf.gather(ends.values, spans.lasts))
        return {
            "type": start.with_values(tf.gather(found.tags.types, spans.type_ids)),
            "text": offsets.cut(texts, start, end),
            "start": start,
            "end": end,
            "confidence": start.with_values(tf.cast(found.span_probabilities(spans), tf.float32)),
        }
