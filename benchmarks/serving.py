"""An exported IMDB classifier: its size on disk and its speed, beside fastText and stock Keras."""

import argparse
import os
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

import kerasprefetch as kp
from benchmarks import datasets, peers

BATCH = 256


def trained(task: datasets.Task) -> keras.Model:
    model = kp.models.text_classifier(task.num_classes)
    rows = tf.data.Dataset.from_tensor_slices((task.train.texts, task.train.labels))
    model.fit(rows.batch(BATCH), verbose=0, shuffle=False)
    return model


def trained_fasttext(task: datasets.Task, folder: Path, **changes):
    file = peers.write_fasttext(task.train, folder / "train.txt")
    return peers.train_fasttext(file, **peers.FASTTEXT_IMDB | changes)


def stock_padded(folder: Path) -> Callable[[list[str]], object]:
    """Stock layers through stock export. Training would not change their speed."""
    peers.stock_keras(2, "sgd").export(str(folder), verbose=False)
    loaded = tf.saved_model.load(str(folder))

    def score(texts: list[str]) -> object:
        signature = loaded.signatures["serving_default"]
        return signature(text=tf.constant(texts))["output_0"].numpy().tolist()

    def on_every_core(texts: list[str]) -> object:
        batches = [texts[start : start + BATCH] for start in range(0, len(texts), BATCH)]
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            return list(pool.map(score, batches))

    return lambda texts: score(texts) if len(texts) <= BATCH else on_every_core(texts)


def megabytes(path: str | Path) -> float:
    return sum(f.stat().st_size for f in [Path(path), *Path(path).rglob("*")] if f.is_file()) / 1e6


def our_sizes(task: datasets.Task, folder: Path) -> None:
    model = trained(task)
    weights = sum(weight.nbytes for weight in model.get_weights()) / 1e6
    print(f"weights: {weights:.1f} MB")
    for quantize, prune in [(None, False), (None, True), ("int8", False), ("int8", True)]:
        start = time.perf_counter()
        path = kp.export(model, folder / "model", quantize=quantize, prune=prune)
        seconds, size = time.perf_counter() - start, megabytes(path)
        guesses = np.argmax(kp.serving.load(path)(task.test.texts), axis=1)
        print(
            f"{quantize=!s:5} {prune=!s:6}{size:7.1f} MB{size / weights:7.3f}× the weights"
            f"{np.mean(guesses == task.test.labels):8.2%}   exported in {seconds:.1f} s"
        )


def fasttext_sizes(task: datasets.Task, folder: Path) -> None:
    model, test = trained_fasttext(task, folder), list(map(peers.normalize, task.test.texts))

    def report(name: str) -> None:
        model.save_model(str(folder / "fasttext"))
        accuracy = np.mean(np.equal(peers.predict_fasttext(model, test), task.test.labels))
        print(f"{name:<36}{megabytes(folder / 'fasttext'):7.1f} MB{accuracy:8.2%}")

    report("fastText")
    model.quantize(str(folder / "train.txt"), cutoff=100_000, qnorm=True, retrain=True, verbose=0)
    report("fastText, quantized to 100,000 rows")


def latencies(scorers: dict[str, Callable], texts: list[str]) -> dict[str, np.ndarray]:
    """Median and 99th percentile in ms. The scorers take turns, a hundred texts at a time."""
    seconds: dict[str, list[float]] = {name: [] for name in scorers}
    for score in scorers.values():
        score(texts[:1])
    for first in range(0, len(texts), 100):
        for name, score in scorers.items():
            for text in texts[first : first + 100]:
                start = time.perf_counter()
                score([text])
                seconds[name].append(time.perf_counter() - start)
    return {name: np.percentile(times, [50, 99]) * 1e3 for name, times in seconds.items()}


def speed(task: datasets.Task, folder: Path) -> None:
    texts, model = task.test.texts, trained(task)
    peer = trained_fasttext(task, folder, epoch=1)
    normalized = {text: peers.normalize(text) for text in texts}
    small = kp.export(model, folder / "small", quantize="int8", prune=True)
    scorers = {
        "fastText, normalized text": lambda batch: peer.predict([normalized[t] for t in batch]),
        "fastText, raw text": lambda batch: peer.predict(list(map(peers.normalize, batch))),
        "ours": kp.serving.load(kp.export(model, folder / "full")),
        "ours, quantized and pruned": kp.serving.load(small),
        "stock Keras, padded": stock_padded(folder / "stock"),
    }
    rates = []
    for name, (median, tail) in latencies(scorers, texts[:1000]).items():
        start = time.perf_counter()
        scorers[name](texts)
        rates.append(len(texts) / (time.perf_counter() - start))
        print(
            f"{name:<28}one text: {median:5.2f} ms, 99th percentile {tail:5.2f} ms; "
            f"batches: {rates[-1]:6.0f} texts a second, {rates[-1] / rates[0]:.2f}×"
        )


def growth(task: datasets.Task, folder: Path) -> None:
    scorers = {}
    for power in (18, 24):
        model = keras.Sequential(
            [
                keras.Input((), dtype="string", name="text"),
                kp.layers.Tokenize(),
                kp.layers.NGramHashing(2**power),
                kp.layers.EmbeddingBag(2**power, 16, "sqrtn", "ones"),
                keras.layers.Dense(2, activation="softmax"),
            ]
        )
        scorers[f"2^{power} rows"] = kp.serving.load(kp.export(model, folder / str(power)))
    for name, (median, tail) in latencies(scorers, task.test.texts[:1000]).items():
        print(f"{name}: one text: {median:.2f} ms, 99th percentile {tail:.2f} ms")


def main() -> None:
    parts = {part.__name__: part for part in (our_sizes, fasttext_sizes, speed, growth)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir", type=Path, required=True)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    arguments = parser.parse_args()
    task = datasets.imdb(arguments.data_dir)
    for name in arguments.parts:
        with tempfile.TemporaryDirectory() as folder:
            parts[name](task, Path(folder))


if __name__ == "__main__":
    main()
