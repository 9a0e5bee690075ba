"""Strings to tokens."""

from typing import Any

import keras
import tensorflow as tf

from kerasprefetch import _validation
from kerasprefetch._ops import rows, text
from kerasprefetch.layers import base


@base.register
class Tokenize(base.Preprocessing):
    """Splits each string into tokens, which adds a ragged axis.

    Texts `[batch]` or `[batch, 1]` give `[batch, (tokens)]`, and one text gives a vector. Tokens
    end at Unicode spaces and control characters. Bytes that are not UTF-8 read as U+FFFD.

    Args:
        lowercase: Whether to lower the case, in every script.
        punctuation: What becomes of Unicode punctuation and symbols. `"split"` makes each a
            token, `"strip"` reads it as a space, and `"keep"` leaves it in its word.
        separator: Split at this string alone, for lists such as `"Action|Sci-Fi"`. The pieces are
            trimmed and empty ones dropped; only `"strip"` changes their punctuation.
        characters: Make each code point a token, spaces included.
        split_unspaced: Make a token of each character of the scripts that are written without
            spaces: Han, Hiragana, Katakana, Thai, Lao, Khmer and Myanmar.
        version: The version of these rules, on which a trained table depends.

    >>> kp.layers.Tokenize()(tf.constant(["A newt?", ""])).to_list()
    [[b'a', b'newt', b'?'], []]
    """

    arguments = ("lowercase", "punctuation", "separator", "characters", "split_unspaced", "version")

    def __init__(
        self,
        lowercase: bool = True,
        punctuation: str = "split",
        *,
        separator: str | None = None,
        characters: bool = False,
        split_unspaced: bool = False,
        version: int = 1,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if separator is not None and not base.text_argument("separator", separator):
            raise _validation.bad_argument("separator", "at least one character long", separator)
        if sum(map(bool, (separator, characters, split_unspaced))) > 1:
            raise ValueError(
                "Give at most one of `separator`, `characters` and `split_unspaced`. "
                f"Received: {separator=}, {characters=}, {split_unspaced=}"
            )
        self.lowercase = _validation.one_of("lowercase", lowercase, (True, False))
        self.punctuation = _validation.one_of(
            "punctuation", punctuation, ("split", "strip", "keep")
        )
        self.separator = separator
        self.characters = characters
        self.split_unspaced = split_unspaced
        self.version = base.format_version("version", version, text.VERSION)

    def compute_output_spec(self, texts: Any, mask: Any = None) -> keras.KerasTensor:
        self.check(texts, "strings", ["string"])
        shape = base.unpadded_shape(texts, mask)
        return base.symbolic((*(shape[:1] if shape[1:] == (1,) else shape), None), "string")

    def call(self, texts: rows.AnyTensor, mask: tf.Tensor | None = None) -> rows.Rows:
        self.check(texts, "strings", ["string"])
        texts = rows.unpad(texts, mask)
        if texts.shape.rank == 0:
            return self._split(texts[None]).values
        if texts.shape[1:] == [1]:
            texts = texts[:, 0]
        elif texts.shape.rank > 1:
            texts = rows.make_ragged(texts, texts.shape.rank - 1)
        return rows.with_flat_values(texts, self._split(rows.flat_values(texts)))

    def _split(self, texts: tf.Tensor) -> tf.RaggedTensor:
        if self.separator:
            return text.fields(texts, self.separator, self.lowercase, self.punctuation)
        if self.characters:
            return text.characters(texts, self.lowercase, self.punctuation)
        return text.words(texts, self.lowercase, self.punctuation, self.split_unspaced)
