"""IMDB from raw text against stock Keras, and the cost of a step against the size of the table."""

import argparse
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

import kerasprefetch as kp
from benchmarks import datasets, harness, peers
from benchmarks.harness import Figures


def batches(split: datasets.Split) -> tf.data.Dataset:
    rows = tf.data.Dataset.from_tensor_slices((split.texts, split.labels))
    return rows.apply(kp.data.ragged_batch(256)).apply(kp.data.prefetch_to_device())


def ours(num_bins: int = 2**21) -> keras.Sequential:
    model = keras.Sequential(
        [
            keras.Input((), dtype="string", name="text"),
            kp.layers.Tokenize(),
            kp.layers.NGramHashing(num_bins, widths=(1, 2)),
            kp.layers.EmbeddingBag(num_bins, 16, "sqrtn", "zeros"),
            keras.layers.Dense(2),
        ]
    )
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(kp.optimizers.RowwiseAdagrad(0.07), loss)
    return model


MODELS = {
    "keras.Sequential, our layers": ours,
    "stock Keras, Adam": partial(peers.stock_keras, 2, "adam"),
    "stock Keras, SGD": partial(peers.stock_keras, 2, "sgd"),
}


def timed(function: Any, *args: Any, **kwargs: Any) -> float:
    start = time.perf_counter()
    function(*args, **kwargs)
    return time.perf_counter() - start


def first_epoch(folder: Path, name: str) -> Figures:
    """One call of `fit`, tracing included."""
    task = datasets.imdb(folder)
    keras.utils.set_random_seed(0)
    model, train = MODELS[name](), batches(task.train)
    seconds = timed(model.fit, train, verbose=0, shuffle=False)
    guesses = model.predict(batches(task.test), verbose=0).argmax(axis=1)
    accuracy = task.test.accuracy(guesses)
    return {"seconds": seconds, "accuracy": accuracy, "peak MB": harness.peak_megabytes()}


def fasttext(folder: Path) -> Figures:
    with tempfile.TemporaryDirectory() as scratch:
        return peers.run_fasttext(datasets.imdb(folder), Path(scratch), **peers.FASTTEXT_IMDB)


def step(folder: Path, num_bins: int) -> Figures:
    model, train = ours(num_bins), batches(datasets.imdb(folder).train)
    model.fit(train.take(2), verbose=0, shuffle=False)
    return {"ms per step": 1000 * timed(model.fit, train, verbose=0, shuffle=False) / len(train)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir", type=Path, required=True)
    parser.add_argument("--runs", type=int, default=3)
    args = parser.parse_args()

    print("The first IMDB epoch: 2^21 x 16, words and bigrams, batch 256")
    sides = {name: partial(first_epoch, args.data_dir, name) for name in MODELS}
    sides["fastText, 5 epochs"] = partial(fasttext, args.data_dir)
    figures = harness.alternate(sides, args.runs)
    ratio = figures["stock Keras, Adam"]["seconds"] / figures[next(iter(MODELS))]["seconds"]
    print(f"  keras.Sequential of our layers is {ratio:.1f}x as fast as stock Keras with Adam")

    print("A step of the same model, by the size of its table")
    sides = {f"2^{bits} rows": partial(step, args.data_dir, 2**bits) for bits in (18, 24)}
    small, large = (each["ms per step"] for each in harness.alternate(sides, args.runs).values())
    print(f"  the large table costs {large / small:.2f}x")


if __name__ == "__main__":
    main()
