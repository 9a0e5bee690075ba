"""What a user would run without this library: fastText, and stock Keras on padded batches."""

import ctypes
import os
import re
import time
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.datasets import Split, Task
from benchmarks.harness import Figures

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

    if settings.get("wordNgrams", 1) == 1:
        # With fewer than ten threads fastText leaves part of its table uninitialised. A small table
        # lands in used memory and ends in NaN, unless glibc's M_PERTURB makes `malloc` zero it.
        ctypes.CDLL(None).mallopt(-6, 0xFF)
    return fasttext.train_supervised(str(path), thread=os.cpu_count(), verbose=0, **settings)


def predict_fasttext(model: Any, normalized: list[str]) -> list[int]:
    return [int(best[0].removeprefix("__label__")) for best in model.predict(normalized)[0]]


def run_fasttext(task: Task, scratch: Path, **settings: Any) -> Figures:
    """The seconds that fastText takes to train, and its accuracy."""
    path = write_fasttext(task.train, scratch / "train.txt")
    texts = list(map(normalize, task.test.texts))
    start = time.perf_counter()
    model = train_fasttext(path, **settings)
    seconds = time.perf_counter() - start
    return {"seconds": seconds, "accuracy": task.test.accuracy(predict_fasttext(model, texts))}


def fasttext_scores(model: Any, texts: list[str], num_classes: int) -> np.ndarray:
    scores = np.zeros((len(texts), num_classes))
    for row, text in zip(scores, texts, strict=True):
        # Given a list, `predict` repeats the best probability for every label.
        for probability, label in model.f.predict(normalize(text) + "\n", -1, 0.0, "strict"):
            row[int(label.removeprefix("__label__"))] = probability
    return scores


def svm_guesses(task: Task, characters: bool) -> np.ndarray:
    """TF-IDF of words and bigrams, and perhaps character n-grams, into a linear SVM."""
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.pipeline import make_pipeline, make_union
    from sklearn.svm import LinearSVC

    features = [TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True, token_pattern=r"\w+|\S")]
    if characters:
        features.append(TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True))
    model = make_pipeline(make_union(*features), LinearSVC())
    return model.fit(task.train.texts, task.train.labels).predict(task.test.texts)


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
