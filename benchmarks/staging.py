"""How well `stage` overlaps a producer with a consumer, and what it costs an element."""

import argparse
import statistics
import time
from collections.abc import Callable

import numpy as np
import tensorflow as tf

import kerasprefetch as kp

GUARDS = {
    "timeout": 60,
    "closed_exception_types": [tf.errors.OutOfRangeError],
    "ignored_exception_types": [tf.errors.DataLossError],
}


def median_seconds(runs: dict[str, Callable[[], object]], repeats: int) -> dict[str, float]:
    """Times the runs in turns, so that a busy moment of the machine falls on all alike."""
    seconds: dict[str, list[float]] = {name: [] for name in runs}
    for _ in range(repeats):
        for name, run in runs.items():
            start = time.perf_counter()
            run()
            seconds[name].append(time.perf_counter() - start)
    return {name: statistics.median(times) for name, times in seconds.items()}


def reading(dataset: tf.data.Dataset, work: Callable = lambda _: None) -> Callable[[], None]:
    def run() -> None:
        for element in dataset:
            work(element)

    return run


def report(title: str, seconds: dict[str, float], count: int, peer: float) -> None:
    print(f"\n{title}")
    for name, total in seconds.items():
        print(f"  {name:<36}{total / count * 1e6:9.0f} µs an element{total / peer:8.2f}×")


def overlap(repeats: int, count: int = 40) -> None:
    """Producer and consumer each keep one core busy, outside the interpreter's lock."""
    values = np.random.default_rng(0).random(600_000)

    def work(element: object) -> object:
        np.sin(values)
        return element

    def produce(i: tf.Tensor) -> tf.Tensor:
        return tf.numpy_function(work, [i], tf.int64)

    in_turn = tf.data.Options()
    in_turn.experimental_optimization.inject_prefetch = False
    source = tf.data.Dataset.range(count).with_options(in_turn)
    runs = {
        "producer alone": reading(source.map(produce)),
        "consumer alone": reading(source, work),
        "both, no staging": reading(source.map(produce), work),
        "both, stage": reading(source.apply(kp.data.stage(produce)), work),
        "both, guarded stage": reading(source.apply(kp.data.stage(produce, **GUARDS)), work),
    }
    seconds = median_seconds(runs, repeats)
    slower = max(seconds["producer alone"], seconds["consumer alone"])
    report("Overlap, against the slower side alone", seconds, count, slower)


def overhead(title: str, fn: Callable, repeats: int, count: int = 2000) -> None:
    source = tf.data.Dataset.range(count)
    guarded = source.apply(kp.data.stage(fn, **GUARDS))
    runs = {
        "map and prefetch": reading(source.map(fn).prefetch(1)),
        "stage": reading(source.apply(kp.data.stage(fn))),
        "guarded stage": reading(guarded),
        "guarded stage, read through a graph": reading(guarded.skip(0)),
    }
    seconds = median_seconds(runs, repeats)
    report(f"Cost of {title}", seconds, count, seconds["map and prefetch"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=5)
    repeats = parser.parse_args().repeats
    overlap(repeats)
    overhead("a scalar", lambda i: i + 1, repeats)
    overhead(
        "a ragged batch with labels", lambda i: (tf.ragged.range([i % 9, 40]), [i, i]), repeats
    )


if __name__ == "__main__":
    main()
