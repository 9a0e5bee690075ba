"""What a user would run without this library: fastText, and stock Keras on padded batches."""

import os
import re
from pathlib import Path
from typing import Any

from benchmarks.datasets import Split

# The settings that do best on IMDB at width 16.
FASTTEXT_IMDB = {"dim": 16, "epoch": 5, "lr": 1.0, "wordNgrams": 2}


def normalize(text: str) -> str:
    """Lower case, with punctuation set apart. fastText gets this for free."""
    return " ".join(re.findall(r"\w+|[^\w\s]", text.lower()))


def write_fasttext(split: Split, path: Path) -> Path:
    with path.open("w", encoding="utf-8") as file:
        for text, label in zip(split.texts, split.labels, strict=True):
            labels = label if isinstance(label, list) else [label]
            print(*(f"__label__{number}" for number in labels), normalize(text), file=file)
    return path


def train_fasttext(path: Path, **settings: Any) -> Any:
    import fasttext

    return fasttext.train_supervised(str(path), thread=os.cpu_count(), verbose=0, **settings)


def predict_fasttext(model: Any, normalized: list[str]) -> list[int]:
    return [int(best[0].removeprefix("__label__")) for best in model.predict(normalized)[0]]


def stock_keras(num_classes: int, optimizer: str, num_bins: int = 2**21, width: int = 16) -> Any:
    """Raw text to probabilities through padded words and bigrams, in stock layers."""
    import keras
    import tensorflow as tf

    def padded_ids(texts: tf.Tensor) -> tf.Tensor:
        spaced = tf.strings.regex_replace(tf.strings.lower(texts), r"[[:punct:]]", r" \0 ")
        ngrams = tf.strings.ngrams(tf.strings.split(spaced), (1, 2))
        return (tf.strings.to_hash_bucket_fast(ngrams, num_bins - 1) + 1).to_tensor()

    class PaddedIds(keras.layers.Layer):
        def call(self, texts: tf.Tensor) -> tf.Tensor:
            return padded_ids(texts)

        def compute_output_spec(self, texts: Any) -> Any:
            return keras.KerasTensor((None, None), "int64")

    model = keras.Sequential(
        [
            keras.Input((), dtype="string", name="text"),
            PaddedIds(),
            keras.layers.Embedding(num_bins, width, mask_zero=True),
            keras.layers.GlobalAveragePooling1D(),
            keras.layers.Dense(num_classes, "softmax"),
        ]
    )
    model.compile(optimizer, "sparse_categorical_crossentropy", jit_compile=False)
    return model
