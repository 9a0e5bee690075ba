"""Exports: their size and speed beside fastText and stock Keras, and loading during updates."""

import collections
import itertools
import multiprocessing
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
from benchmarks import datasets, harness, peers

BATCH = 256


def trained(task: datasets.Task, width: int | None = None) -> keras.Model:
    model = kp.models.text_classifier(task.num_classes, width=width)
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
    smallest = {"quantize": "int8", "max_rows": 100_000}
    others = [{}, {"prune": True}, {"quantize": "int8"}, {"quantize": "int8", "prune": True}]
    for width, choices in [(None, [*others, smallest]), (2, [smallest])]:
        model = trained(task, width)
        weights = sum(weight.nbytes for weight in model.get_weights()) / 1e6
        print(f"{width=}: {weights:.1f} MB of weights")
        for options in choices:
            start = time.perf_counter()
            path = kp.export(model, folder / "model", **options)
            seconds, size = time.perf_counter() - start, megabytes(path)
            guesses = np.argmax(kp.serving.load(path)(task.test.texts), axis=1)
            print(
                f"  {options!s:42}{size:7.2f} MB{size / weights:7.3f}× the weights"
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


def latencies(scorers: dict[str, Callable], texts: list) -> dict[str, np.ndarray]:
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
    small = kp.export(model, folder / "small", quantize="int8", max_rows=100_000)
    scorers = {
        "fastText, normalized text": lambda batch: peer.predict([normalized[t] for t in batch]),
        "fastText, raw text": lambda batch: peer.predict(list(map(peers.normalize, batch))),
        "ours": kp.serving.load(kp.export(model, folder / "full")),
        "ours, int8, 100,000 rows": kp.serving.load(small),
        "stock Keras, padded": stock_padded(folder / "stock"),
    }
    single, rates = latencies(scorers, texts[:2000]), {}
    for name, score in scorers.items():
        start = time.perf_counter()
        score(texts)
        rates[name] = len(texts) / (time.perf_counter() - start)
    print("Ratios are to the time of fastText on raw text.")
    peer_median = single["fastText, raw text"][0]
    for name, (median, tail) in single.items():
        print(
            f"{name:<28}one text: {median:.3f} ms, {median / peer_median:.2f}×, "
            f"99th percentile {tail:.2f} ms; all texts: {rates[name]:6.0f} per second, "
            f"{rates['fastText, raw text'] / rates[name]:.2f}×"
        )


def many_inputs(task: datasets.Task, folder: Path) -> None:
    """A click model: lists through `kp.serving.load`, and ready tensors through its signature."""
    rng = np.random.default_rng(0)
    inputs, features, makers = {}, [], {}
    for index in range(40):
        name = f"feature_{index}"
        if index < 13:
            inputs[name] = feature = keras.Input((1,), name=name)
            makers[name] = lambda: [rng.random()]
        elif index < 33:
            inputs[name] = keras.Input((1,), dtype="string", name=name)
            feature = kp.layers.EmbeddingBag(1000, 8)(kp.layers.RaggedHashing(1000)(inputs[name]))
            makers[name] = lambda: [f"id{rng.integers(10**6)}"]
        else:
            inputs[name] = keras.Input((None,), dtype="int64", ragged=True, name=name)
            feature = kp.layers.EmbeddingBag(1000, 8)(inputs[name])
            makers[name] = lambda: rng.integers(1000, size=rng.integers(1, 10)).tolist()
        features.append(feature)
    hidden = keras.layers.Dense(64, "relu")(keras.layers.Concatenate()(features))
    path = kp.export(kp.Model(inputs, keras.layers.Dense(1, "sigmoid")(hidden)), folder)
    predict, loaded = kp.serving.load(path), tf.saved_model.load(path)
    signature = loaded.signatures["serving_default"]
    for rows in (1, 32, 256):
        request = {name: [make() for _ in range(rows)] for name, make in makers.items()}
        tensors = {}
        for name, value in request.items():
            if inputs[name].ragged:
                ragged = tf.ragged.constant(value, tf.int64)
                tensors[f"{name}_values"] = ragged.values
                tensors[f"{name}_row_lengths"] = ragged.row_lengths()
            else:
                tensors[name] = tf.constant(value)
        np.testing.assert_allclose(predict(request), signature(**tensors)["output"], atol=1e-5)
        scorers = {
            "ours": lambda _, request=request: predict(request),
            "bare": lambda _, tensors=tensors: signature(**tensors),
        }
        (ours, _), (bare, _) = latencies(scorers, [None] * 300).values()
        print(f"{rows:3} rows: {ours:.2f} ms, bare signature {bare:.2f} ms, {ours / bare:.2f}×")


def export_in_turn(path: Path, stop, exports) -> None:
    """Exports two models that both answer "good". One's graph with the other's weights does not."""
    for labels in itertools.cycle([["bad", "good"], ["good", "bad"]]):
        if stop.is_set():
            return
        model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(2, use_bias=False)])
        model.set_weights([np.float32([[label == "good" for label in labels]])])
        kp.export(model, path, labels=labels, top_k=1)
        exports.value += 1


def overwriting(task: datasets.Task, folder: Path) -> None:
    context = multiprocessing.get_context("spawn")
    stop, exports, path = context.Event(), context.Value("i", 0), folder / "live"
    writer = context.Process(target=export_in_turn, args=(path, stop, exports))
    writer.start()
    try:
        while not exports.value and writer.is_alive():
            time.sleep(0.1)
        answers = [kp.serving.load(path)([[1.0]])["labels"][0][0] for _ in range(1000)]
    finally:
        stop.set()
        writer.join()
    print(f"answers during {exports.value} exports: {dict(collections.Counter(answers))}")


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
    every_part = our_sizes, fasttext_sizes, speed, growth, many_inputs, overwriting
    data_dir, parts = harness.chosen_parts(__doc__, *every_part)
    task = datasets.imdb(data_dir)
    for part in parts:
        with tempfile.TemporaryDirectory() as folder:
            part(task, Path(folder))


if __name__ == "__main__":
    main()
