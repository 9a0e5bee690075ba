"""Tokens, their n-grams and their crosses to ids. These functions are a stored format."""

from collections.abc import Sequence

import tensorflow as tf

from kerasprefetch._ops import rows

VERSION = 1
CROSS_VERSION = 1
MAX_NGRAM_BINS = 2**32

_GOLDEN = 0x9E3779B97F4A7C15
_WORD_MARKS = (0x110000, 0x110001)  # Past the last code point, so no text holds them.
_ROW_MARKS = (1, 2)  # These stand among scrambled bits.


def bucket(tokens: tf.Tensor, num_bins: int, key: Sequence[int] | None) -> tf.Tensor:
    """FarmHash, or SipHash under `key`. An integer hashes as its decimal digits."""
    if tokens.dtype != tf.string:
        tokens = tf.strings.as_string(tokens)
    if key is None:
        return tf.strings.to_hash_bucket_fast(tokens, num_bins)
    return tf.strings.to_hash_bucket_strong(tokens, num_bins, key=list(key))


def ngram_ids(
    tokens: tf.RaggedTensor,
    num_bins: int,
    widths: Sequence[int],
    char_widths: Sequence[int],
    mark_ends: bool,
) -> tf.RaggedTensor:
    """The ids of each row's token n-grams, width by width, then of each token's sub-words."""
    parts = []
    if widths:
        bits, splits = _scramble(tokens.values), tokens.row_splits
        if mark_ends:
            marked = _between(_ROW_MARKS, tf.bitcast(bits, tf.int64), splits)
            bits, splits = tf.bitcast(marked.values, tf.uint64), marked.row_splits
        parts.append(_windows(bits, splits, widths, num_bins, mark_ends))
    if char_widths:
        parts.append(_subwords(tokens, char_widths, num_bins))
    return rows.concat(parts) if len(parts) > 1 else parts[0]


def cross_ids(
    features: Sequence[tf.RaggedTensor], num_bins: int, filled: tf.Tensor
) -> tf.RaggedTensor:
    """The id of each combination of one value per feature. The last feature varies fastest.

    `filled` marks the rows in which every feature has a value. Other rows cost nothing, however
    many values their other features have.
    """
    row = tf.where(filled)[:, 0]
    hashes = tf.zeros_like(row, tf.uint64)
    for feature in features:
        splits = tf.cast(feature.row_splits, tf.int64)
        fans, places = rows.ranges(tf.gather(splits, row), tf.gather(splits, row + 1))
        parents = rows.row_ids(fans)
        bits = tf.gather(_scramble(feature.values), places)
        row, hashes = tf.gather(row, parents), splitmix(tf.gather(hashes, parents) + bits)
    ids = tf.bitcast(tf.bitwise.right_shift(hashes, 1), tf.int64) % num_bins
    firsts = tf.range(tf.size(filled, tf.int64) + 1)
    return rows.from_splits(ids, tf.searchsorted(row, firsts, out_type=tf.int64))


def _u64(value: int) -> tf.Tensor:
    return tf.constant(value, tf.uint64)


def _scramble(tokens: tf.Tensor) -> tf.Tensor:
    """Well-spread bits for each token: FarmHash for strings, SplitMix64 for integers."""
    if tokens.dtype == tf.string:
        return tf.bitcast(tf.strings.to_hash_bucket_fast(tokens, 2**63 - 1), tf.uint64)
    return splitmix(tf.bitcast(tf.cast(tokens, tf.int64), tf.uint64))


def splitmix(bits: tf.Tensor) -> tf.Tensor:
    bits += _u64(_GOLDEN)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits = tf.bitwise.bitwise_xor(bits, tf.bitwise.right_shift(bits, shift)) * _u64(factor)
    return tf.bitwise.bitwise_xor(bits, tf.bitwise.right_shift(bits, 31))


def _between(
    marks: Sequence[int], values: tf.Tensor, splits: tf.Tensor, even_empty: bool = False
) -> tf.RaggedTensor:
    """Each row between two marks."""
    zeros = tf.zeros_like(splits[1:])
    counts = zeros + 1 if even_empty else tf.minimum(rows.lengths(splits), 1)
    start, end = ((tf.constant([mark], values.dtype), zeros, counts) for mark in marks)
    return rows.join_spans([start, (values, splits[:-1], splits[1:]), end])


def _windows(
    bits: tf.Tensor, splits: tf.Tensor, widths: Sequence[int], num_bins: int, marked: bool = False
) -> tf.RaggedTensor:
    """Ids for the windows of each width that lie within a row. A mark alone is no window."""
    starts, limits, golden = splits[:-1], splits[1:], _u64(_GOLDEN)
    # `hashes[w][i]` is a polynomial in `bits[i : i + w]`, so order matters.
    hashes = {1: bits * golden}
    for width in range(2, max(widths) + 1):
        hashes[width] = (hashes[width - 1][:-1] + bits[width - 1 :]) * golden
    spans = []
    for width in widths:
        first, last = (starts + 1, limits - 1) if marked and width == 1 else (starts, limits)
        spans.append(
            (tf.bitcast(hashes[width], tf.int64), first, tf.maximum(last - (width - 1), first))
        )
    joined = rows.join_spans(spans)
    # Scaling the top 32 bits takes the best-mixed ones, and needs no division.
    top = tf.bitwise.right_shift(tf.bitcast(joined.values, tf.uint64), 32)
    ids = tf.bitcast(tf.bitwise.right_shift(top * _u64(num_bins), 32), tf.int64)
    return joined.with_values(ids)


def _subwords(tokens: tf.RaggedTensor, widths: Sequence[int], num_bins: int) -> tf.RaggedTensor:
    """Ids for the character n-grams of each row's tokens, made once for each distinct token."""
    vocabulary, places = tf.unique(tokens.values)
    splits, points = tf.raw_ops.UnicodeDecode(input=vocabulary, input_encoding="UTF-8")
    marked = _between(_WORD_MARKS, points, splits, even_empty=True)
    ids = _windows(_scramble(marked.values), marked.row_splits, widths, num_bins)
    (token_splits,), values = tf.raw_ops.RaggedGather(
        params_nested_splits=[ids.row_splits],
        params_dense_values=ids.values,
        indices=places,
        OUTPUT_RAGGED_RANK=1,
    )
    row_splits = tf.gather(token_splits, tokens.row_splits)
    return rows.from_splits(values, tf.cast(row_splits, tokens.row_splits.dtype))
