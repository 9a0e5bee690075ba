"""The tokens of `text.py` with their places in the text, and tokens that a pattern keeps whole.

No stock op tells where a regular expression matches. So matches are wrapped in control characters,
which a normalized text cannot hold, and then those are found.
"""

from typing import NamedTuple

import tensorflow as tf

from kerasprefetch._ops import padding, rows, text

_KEEP_OPEN, _KEEP_CLOSE, _OPEN, _CLOSE = "\x01\x02\x03\x04"
# All spaces but tab, line feed and carriage return, which a pattern may ask for by name.
_RARE_SPACES = r"[^ \PZ]|[^\t\n\r\P{Cc}]|[\x{200B}\x{FEFF}]"


class Located(NamedTuple):
    """Tokens, and where each starts and ends in its text, in code points."""

    tokens: tf.RaggedTensor
    starts: tf.RaggedTensor
    ends: tf.RaggedTensor


def tokens(
    texts: tf.Tensor,
    lowercase: bool,
    punctuation: str,
    *,
    characters: bool,
    unspaced: bool,
    pattern: str | None,
) -> Located:
    """As `text.words` or `text.characters`. Each match of `pattern` is one token."""
    # Each step here keeps the number of code points.
    texts = marked = tf.strings.regex_replace(text.valid_utf8(texts), _RARE_SPACES, " ")
    if pattern is not None:
        marked = tf.strings.regex_replace(marked, pattern, rf"{_KEEP_OPEN}\0{_KEEP_CLOSE}")
        marked = tf.strings.regex_replace(marked, _KEEP_OPEN + _KEEP_CLOSE, "")
    if lowercase:
        marked = text.lower_beyond_ascii(tf.strings.lower(marked))
    marked = _mark_tokens(marked, punctuation, characters, unspaced)

    joined = tf.strings.reduce_join(marked)
    codes = tf.io.decode_raw(joined, tf.uint8)
    opens, closes = (tf.where(codes == ord(mark))[:, 0] for mark in (_OPEN, _CLOSE))
    values = tf.strings.substr(joined, opens + 1, closes - opens - 1)
    splits = tf.searchsorted(opens, _bounds(marked, "BYTE"), out_type=tf.int64)

    points_so_far = tf.cumsum(tf.cast(_begins_point(codes) & (codes > ord(_CLOSE)), tf.int64))
    firsts, lasts = tf.gather(points_so_far, opens), tf.gather(points_so_far, closes) - 1
    text_splits, points = tf.raw_ops.UnicodeDecode(input=texts, input_encoding="UTF-8")
    if lowercase:
        # Only this capital changes its length when lowered: it becomes "i" and a combining dot.
        origins = rows.row_ids(padding.splits_of(1 + tf.cast(points == ord("İ"), tf.int64)))
        firsts, lasts = tf.gather(origins, firsts), tf.gather(origins, lasts)
    bases = tf.gather(text_splits, rows.row_ids(splits))
    parts = (values, firsts - bases, lasts + 1 - bases)
    return Located(*(rows.from_splits(part, splits) for part in parts))


def _mark_tokens(texts: tf.Tensor, punctuation: str, characters: bool, unspaced: bool) -> tf.Tensor:
    """Wraps each token in `_OPEN` and `_CLOSE`, and removes the marks of the pattern's matches."""
    kinds = [f"{_KEEP_OPEN}[^{_KEEP_CLOSE}]*{_KEEP_CLOSE}"]
    if characters:
        kinds += [text.PUNCTUATION] * (punctuation == "strip") + ["(?s:.)"]
    else:
        apart = text.SYMBOLS * (punctuation != "keep") + text.UNSPACED * unspaced
        kinds += [rf"[{apart}]\pM*"] * bool(apart) + [rf"[^\s{_KEEP_OPEN}{apart}]+"]
    texts = tf.strings.regex_replace(texts, "|".join(kinds), rf"{_OPEN}\0{_CLOSE}")
    if characters:
        texts = tf.strings.regex_replace(texts, rf"{_OPEN}[\t\n\r]", f"{_OPEN} ")
    if punctuation == "strip":
        texts = tf.strings.regex_replace(texts, f"{_OPEN}({text.PUNCTUATION}){_CLOSE}", r"\1")
    return tf.strings.regex_replace(texts, f"[{_KEEP_OPEN}{_KEEP_CLOSE}]", "")


def fields(texts: tf.Tensor, separator: str, lowercase: bool, punctuation: str) -> Located:
    """As `text.fields`. A field reaches from the first to the last character that it keeps."""
    pieces = text.split_at(texts, separator)
    whole = text.normalize(pieces.values, lowercase=False)
    trimmed = f"(?: |{text.PUNCTUATION})+" if punctuation == "strip" else " +"
    tail = tf.strings.regex_replace(whole, f"^{trimmed}", "")
    middle = tf.strings.regex_replace(tail, f"{trimmed}$", "")

    bounds = _bounds(whole, "UTF8_CHAR", gap=len(separator))
    bases = tf.gather(bounds, tf.gather(pieces.row_splits, rows.row_ids(pieces.row_splits)))
    starts = bounds[1:] - bases - len(separator) - _lengths(tail, "UTF8_CHAR")
    ends = starts + _lengths(middle, "UTF8_CHAR")
    found = text.fields(texts, separator, lowercase, punctuation)
    return Located(found, *(found.with_values(part[middle != ""]) for part in (starts, ends)))


def cut(texts: tf.Tensor, starts: tf.RaggedTensor, ends: tf.RaggedTensor) -> tf.RaggedTensor:
    """`text[start:end]` for each text and each pair of offsets in its row."""
    texts = text.valid_utf8(texts)
    # Cutting by code points would copy and scan a text again for each of its pieces.
    joined = tf.strings.reduce_join(texts) + " "
    places = tf.where(_begins_point(tf.io.decode_raw(joined, tf.uint8)))[:, 0]
    bases = tf.gather(_bounds(texts, "UTF8_CHAR"), rows.row_ids(starts.row_splits))
    first, limit = (tf.gather(places, bases + part.values) for part in (starts, ends))
    return starts.with_values(tf.strings.substr(joined, first, limit - first))


def _begins_point(codes: tf.Tensor) -> tf.Tensor:
    """Whether each byte of UTF-8 is the first of its code point."""
    return tf.bitwise.bitwise_and(codes, 0xC0) != 0x80


def _lengths(texts: tf.Tensor, unit: str) -> tf.Tensor:
    return tf.cast(tf.strings.length(texts, unit), tf.int64)


def _bounds(texts: tf.Tensor, unit: str, gap: int = 0) -> tf.Tensor:
    """Where each text starts if all are joined with `gap` units after each, and the total."""
    return padding.splits_of(_lengths(texts, unit) + gap)
