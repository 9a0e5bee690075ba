"""The time and the traffic of a step against the size of the table, with and without a strategy.

Run it in a network of its own, where loopback carries nothing else and no one else can connect:

    unshare -rn sh -c 'ip link set lo up && python -m benchmarks.distributed'
"""

import argparse
import os
import statistics
import sys
import time
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

import kerasprefetch as kp
from examples.distributed import run_local_cluster

BATCH, TOKENS, WIDTH, VOCABULARY, STEPS = 256, 100, 16, 50_000, 40
SIZES = (18, 22)


def loopback_bytes():
    return int(Path("/proc/net/dev").read_text().split("lo:")[1].split()[0])


def batches(rows):
    """Zipf-distributed words, spread over the table: as many distinct ids at either size."""
    rng = np.random.default_rng(0)
    lengths = rng.integers(0, 2 * TOKENS, BATCH * STEPS)
    words = rng.zipf(1.2, lengths.sum()) % VOCABULARY
    ids = tf.RaggedTensor.from_row_lengths(rng.permutation(rows)[words], lengths)
    labels = rng.integers(0, 2, len(lengths))
    return tf.data.Dataset.from_tensor_slices((ids, labels)).batch(BATCH).cache()


def model_of(strategy, rows):
    with strategy.scope():
        ids = keras.Input((None,), dtype="int64", ragged=True)
        pooled = kp.layers.EmbeddingBag(rows, WIDTH, "sqrtn", "zeros")(ids)
        model = kp.Model(ids, keras.layers.Dense(2, "softmax")(pooled))
        model.compile(kp.optimizers.RowwiseAdagrad(), "sparse_categorical_crossentropy")
    return model


class Meter(keras.callbacks.Callback):
    def on_epoch_begin(self, epoch, logs=None):
        self.start = time.perf_counter(), loopback_bytes()

    def on_epoch_end(self, epoch, logs=None):
        self.cost = time.perf_counter() - self.start[0], loopback_bytes() - self.start[1]


def measure(name, strategy, repeats, quiet=False):
    jobs = {size: (model_of(strategy, 2**size), batches(2**size)) for size in SIZES}
    costs = {size: [] for size in SIZES}
    for _ in range(repeats + 1):
        for size, (model, data) in jobs.items():
            meter = Meter()
            model.fit(data, verbose=0, callbacks=[meter])
            costs[size].append(meter.cost)
    for size in () if quiet else SIZES:
        seconds, sent = (statistics.median(c) / STEPS for c in zip(*costs[size][1:], strict=True))
        print(
            f"{name:13} 2^{size} rows {seconds * 1e3:6.1f} ms a step "
            f"{BATCH / seconds:9,.0f} rows/s {sent / 1e3:6,.0f} kB a step",
            flush=True,
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--repeats", type=int, default=5)
    repeats = parser.parse_args().repeats
    if "TF_CONFIG" in os.environ:
        strategy = tf.distribute.MultiWorkerMirroredStrategy()
        measure("two workers", strategy, repeats, quiet=not strategy.extended.should_checkpoint)
        return
    halves = [tf.config.LogicalDeviceConfiguration()] * 2
    tf.config.set_logical_device_configuration(tf.config.list_physical_devices("CPU")[0], halves)
    measure("one device", tf.distribute.get_strategy(), repeats)
    measure("two replicas", tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"]), repeats)
    if any(run_local_cluster([sys.executable, "-m", "benchmarks.distributed", *sys.argv[1:]], 2)):
        sys.exit("A worker failed.")


if __name__ == "__main__":
    main()
