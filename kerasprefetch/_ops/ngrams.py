"""N-grams as strings."""

from collections.abc import Sequence

import tensorflow as tf

from kerasprefetch._ops import rows


def ngrams(
    tokens: tf.RaggedTensor,
    widths: Sequence[int],
    separator: str,
    markers: Sequence[str] | None = None,
) -> tf.RaggedTensor:
    """The n-grams of each row, width by width, with a marker at both ends of a row if given."""
    # The op makes n-grams of the markers around an empty row, unless the whole batch is empty.
    # Equal splits are the empty rows, so it never sees them.
    filled, places = tf.unique(tokens.row_splits)
    left, right = markers or ("", "")
    values, splits = tf.raw_ops.StringNGrams(
        data=tokens.values,
        data_splits=filled,
        separator=separator,
        ngram_widths=list(widths),
        left_pad=left,
        right_pad=right,
        pad_width=1 if markers else 0,
        preserve_short_sequences=False,
    )
    return rows.from_splits(values, tf.gather(splits, places))
