"""Trains a small head on a frozen encoder whose features are computed only once.

The first samples stay in memory and the rest go to disk. Run it twice with the same `--cache`:
the second run reuses those on disk, even if the first was killed.
"""

import argparse
import tempfile

import keras
import numpy as np
import tensorflow as tf

import kerasprefetch as kp
from kerasprefetch.data import cachers, modifiers


def tones(count: int) -> tf.data.Dataset:
    """Noisy tones of many lengths, each with an id and whether it is high."""
    rng = np.random.default_rng(0)
    is_high = rng.integers(2, size=count)
    waves = []
    for pitch in rng.uniform(0.1, 1.0, count) + 1.5 * is_high:
        times = np.arange(rng.integers(500, 2000))
        waves.append(np.sin(pitch * times) + rng.normal(size=len(times)))
    rows = tf.RaggedTensor.from_row_lengths(
        np.concatenate(waves).astype("float32"), [len(wave) for wave in waves]
    )
    return tf.data.Dataset.from_tensor_slices({"id": range(count), "wave": rows, "label": is_high})


def encode(sample: dict[str, tf.Tensor]) -> tuple[tf.Tensor, tf.Tensor]:
    """The costly step that never changes: a log spectrum, averaged over time."""
    spectra = tf.abs(tf.signal.stft(sample["wave"], frame_length=64, frame_step=4))
    return tf.math.log(tf.reduce_mean(spectra, axis=0) / 4), sample["label"]


def train(folder: str, count: int, epochs: int) -> None:
    memory, disk = cachers.Memory(), cachers.Disk(folder, max_bytes=100_000_000)
    cacher = cachers.Tiered(modifiers.UpToPercentage(0.25, count, memory), disk)
    batches = (
        tones(count)
        .shuffle(count, seed=0)
        # After a shuffle, a position no longer names a sample. The id does.
        .apply(kp.data.cached_map(encode, cacher, key=lambda sample: sample["id"]))
        .batch(16)
    )

    head = keras.Sequential([keras.Input((33,)), keras.layers.Dense(2)])
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    head.compile(keras.optimizers.Adam(0.1), loss, metrics=["accuracy"])
    history = head.fit(batches, epochs=epochs, shuffle=False, verbose=0).history

    print(f"accuracy: {history['accuracy'][-1]:.2f}")
    print(f"encoded: {cacher.misses}, from memory: {memory.hits}, from disk: {disk.hits}")


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cache", help="a folder for the cache; by default a temporary one")
    parser.add_argument("--samples", type=int, default=400)
    parser.add_argument("--epochs", type=int, default=3)
    options = parser.parse_args(arguments)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        train(options.cache or scratch, options.samples, options.epochs)


if __name__ == "__main__":
    main()
