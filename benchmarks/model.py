"""An epoch of one text model under `keras.Model` and `kp.Model`, with and without the split."""

import argparse
import statistics
import time
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

import kerasprefetch as kp
from benchmarks import datasets


def build(cls, classes, width, steps_per_execution=1):
    text = keras.Input((), dtype="string")
    ids = kp.layers.NGramHashing(2**20)(kp.layers.Tokenize()(text))
    pooled = kp.layers.EmbeddingBag(2**20, width, "sqrtn", "zeros")(ids)
    model = cls(text, keras.layers.Dense(classes, "softmax")(pooled))
    model.compile(
        kp.optimizers.RowwiseAdagrad(),
        "sparse_categorical_crossentropy",
        metrics=["accuracy"],
        steps_per_execution=steps_per_execution,
    )
    return model


class Clock(keras.callbacks.Callback):
    def __init__(self):
        self.times = [time.perf_counter()]

    def on_epoch_end(self, epoch, logs=None):
        self.times.append(time.perf_counter())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir", type=Path, required=True)
    parser.add_argument("--epochs", type=int, default=4)
    args = parser.parse_args()
    ways = {
        "keras.Model": (keras.Model, 1, {}),
        "kp.Model, split=False": (kp.Model, 1, {"split": False}),
        "kp.Model": (kp.Model, 1, {}),
        "kp.Model, 32 steps per execution": (kp.Model, 32, {}),
    }
    for read, batch_size, width in [(datasets.banking77, 64, 64), (datasets.imdb, 256, 16)]:
        task = read(args.data_dir)
        rows = tf.data.Dataset.from_tensor_slices((task.train.texts, task.train.labels))
        data = rows.shuffle(len(rows), seed=0).apply(kp.data.ragged_batch(batch_size))
        for name, (cls, at_once, options) in ways.items():
            model, clock = build(cls, task.num_classes, width, at_once), Clock()
            model.fit(
                data, epochs=args.epochs, verbose=0, callbacks=[clock], shuffle=False, **options
            )
            first, *later = np.diff(clock.times)
            typical = statistics.median(later)
            print(f"{read.__name__:10}{name:32} first {first:.2f} s, later {typical:.2f} s")


if __name__ == "__main__":
    main()
