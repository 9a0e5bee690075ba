"""Strings to tokens. These rules are a stored format: trained tables depend on them."""

import tensorflow as tf

from kerasprefetch._ops import rows

VERSION = 1

# A symbol keeps the marks that follow it, such as an emoji's variation selector.
_PUNCTUATION = r"[\pP\pS]\pM*"
_OTHER_SPACES = r"[^ \PZ]|[\p{Cc}\x{200B}\x{FEFF}]"
_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\x{30FC}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]\pM*"


def words(texts: tf.Tensor, lowercase: bool, punctuation: str, unspaced: bool) -> tf.RaggedTensor:
    """Splits a vector of texts at spaces."""
    texts = _normalize(texts, lowercase)
    if punctuation == "strip":
        texts = tf.strings.regex_replace(texts, _PUNCTUATION, " ")
    apart = [_PUNCTUATION] * (punctuation == "split") + [_UNSPACED] * unspaced
    if apart:
        texts = tf.strings.regex_replace(texts, "|".join(apart), r" \0 ")
    # With one delimiter, this op is nearly twice as fast as the one behind `tf.strings.split`.
    return _ragged(tf.raw_ops.StringSplit(input=texts, delimiter=" "))


def characters(texts: tf.Tensor, lowercase: bool, punctuation: str) -> tf.RaggedTensor:
    """Splits a vector of texts into code points. Every kind of space becomes `" "`."""
    texts = _normalize(texts, lowercase)
    if punctuation == "strip":
        texts = tf.strings.regex_replace(texts, _PUNCTUATION, "")
    return tf.strings.unicode_split(texts, "UTF-8")


def fields(texts: tf.Tensor, separator: str, lowercase: bool, punctuation: str) -> tf.RaggedTensor:
    """Splits a vector of texts at `separator` alone, trims the pieces and drops empty ones."""
    pieces = _ragged(tf.raw_ops.StringSplitV2(input=texts, sep=separator))
    values = _normalize(pieces.values, lowercase)
    if punctuation == "strip":
        values = tf.strings.regex_replace(values, _PUNCTUATION, "")
    values = tf.strings.strip(values)
    return tf.ragged.boolean_mask(pieces.with_values(values), pieces.with_values(values != ""))


def _ragged(split: tuple[tf.Tensor, tf.Tensor, tf.Tensor]) -> tf.RaggedTensor:
    indices, values, shape = split
    splits = tf.searchsorted(indices[:, 0], tf.range(shape[0] + 1), out_type=tf.int64)
    return rows.from_splits(values, splits)


def _normalize(texts: tf.Tensor, lowercase: bool) -> tf.Tensor:
    """Valid UTF-8 whose only space is U+0020, in lower case if asked."""
    # Unicode costs five times what ASCII does, so only the texts that need it pay.
    unusual = tf.where(~tf.strings.regex_full_match(texts, r"[ -~]*"))
    # Spaces go first, since Unicode lower-casing ends at a NUL.
    mended = tf.strings.regex_replace(tf.gather_nd(texts, unusual), _OTHER_SPACES, " ")
    if lowercase:
        texts, mended = tf.strings.lower(texts), tf.strings.lower(mended, "utf-8")
    else:
        mended = tf.strings.unicode_transcode(mended, "UTF-8", "UTF-8")
    return tf.tensor_scatter_nd_update(texts, unusual, mended)
