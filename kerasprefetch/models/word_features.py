"""The hashed features that the ready-made tagger reads from each word."""

from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from kerasprefetch._ops import hashing, padding, text
from kerasprefetch.layers import base

VERSION = 1

# "McCoy-42" has the shape "XxXx-dd".
_SHAPE_RULES = (
    (r"[\p{Ll}\p{Lm}\p{Lo}\pM]+", "x"),
    (r"[\p{Lu}\p{Lt}]", "X"),
    (r"XX+", "XX"),
    (r"\pN", "d"),
)


@keras.saving.register_keras_serializable(package="kerasprefetch.models")
class WordFeatures(base.Preprocessing):
    """Gives the words in lower case, and `[batch, (words), features]` ids per feature group.

    Args:
        num_bins: The number of ids of each group: `word`, `affixes`, `shape` and `window`.
        version: The version of these features and of the tagger's weights.
    """

    stageable = True
    arguments = ("num_bins", "version")

    def __init__(self, num_bins: dict[str, int], version: int = 1, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.num_bins = dict(num_bins)
        self.version = base.format_version("version", version, VERSION)

    def call(self, words: tf.RaggedTensor) -> dict[str, tf.RaggedTensor]:
        lower = text.normalize(words.values, lowercase=True)
        length = tf.strings.length(lower, "UTF8_CHAR")
        shape = text.normalize(words.values, lowercase=False)
        for pattern, replacement in _SHAPE_RULES:
            shape = tf.strings.regex_replace(shape, pattern, replacement)
        shape = _cut(shape, 0, 8)
        prefixes = [_cut(lower, 0, size) for size in (1, 2, 3)]
        suffixes = [_cut(lower, tf.maximum(length - size, 0), length) for size in (1, 2, 3, 4)]

        row, position = padding.coordinates(words.row_splits)
        row_length = tf.gather(tf.cast(words.row_lengths(), tf.int64), row)

        def near(values: tf.Tensor, step: int) -> tf.Tensor:
            inside = (position + step >= 0) & (position + step < row_length)
            return tf.where(inside, tf.roll(values, -step, axis=0), "")

        window = [near(lower, step) for step in (-2, -1, 1, 2)]
        joined = [[window[1], lower], [lower, window[2]], [near(shape, -1), shape, near(shape, 1)]]
        window += [tf.strings.join(parts, "\t") for parts in joined]
        # A capital means less at the start of a sentence.
        case = tf.strings.join([_cut(shape, 0, 2), tf.where(position == 0, "^", "")])
        groups = {
            "word": [lower, tf.strings.join([case, lower], "\t")],
            "affixes": prefixes + suffixes,
            "shape": [shape, case, tf.strings.as_string(tf.minimum(length, 12))],
            "window": [lower, *window, shape, case, *suffixes[1:3]],
        }
        results = {name: self._ids(name, group) for name, group in groups.items()}
        return {name: words.with_values(x) for name, x in (results | {"lower": lower}).items()}

    def _ids(self, name: str, features: Sequence[tf.Tensor]) -> tf.Tensor:
        ids = [hashing.bucket(x, self.num_bins[name], (0, i)) for i, x in enumerate(features)]
        return tf.stack(ids, axis=1)


def _cut(words: tf.Tensor, start: tf.Tensor | int, size: tf.Tensor | int) -> tf.Tensor:
    return tf.strings.substr(words, start, size, unit="UTF8_CHAR")
