"""Sharded tables on real worker processes: time, traffic, memory, and a job that changes its size.

Run it in a network of its own, where loopback carries nothing else and no one else can connect:

    unshare -rn sh -c 'ip link set lo up && python -m benchmarks.distributed --only speed'
"""

import argparse
import json
import os
import re
import statistics
import sys
import tempfile
import time
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

import kerasprefetch as kp
from benchmarks.harness import peak_megabytes
from examples.distributed import run_local_cluster

VOCABULARY = 50_000


def loopback_bytes():
    return int(Path("/proc/net/dev").read_text().split("lo:")[1].split()[0])


def resident_megabytes():
    return int(re.findall(r"VmRSS:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def examples(rows, count, tokens):
    """Zipf-distributed words, spread over the table: as many distinct ids at any size."""
    rng = np.random.default_rng(0)
    lengths = rng.integers(0, 2 * tokens, count)
    words = rng.zipf(1.2, lengths.sum()) % VOCABULARY
    ids = tf.RaggedTensor.from_row_lengths(words * 2_654_435_761 % rows, lengths)
    return ids, tf.reduce_sum(ids % 2, axis=1) * 2 // (lengths + 1)


def batches(rows, size, steps, tokens):
    return tf.data.Dataset.from_tensor_slices(examples(rows, size * steps, tokens)).batch(size)


def model_of(strategy, rows, width, sharded):
    keras.utils.set_random_seed(0)
    with strategy.scope():
        ids = keras.Input((None,), dtype="int64", ragged=True)
        pooled = kp.layers.EmbeddingBag(rows, width, "sqrtn", sharded=sharded)(ids)
        model = kp.Model(ids, keras.layers.Dense(2, "softmax")(pooled))
        optimizer = kp.optimizers.RowwiseAdagrad(initial_accumulator_value=1e-4)
        model.compile(optimizer, "sparse_categorical_crossentropy")
    return model


class Meter(keras.callbacks.Callback):
    def __init__(self):
        super().__init__()
        self.resident = []

    def on_epoch_begin(self, epoch, logs=None):
        self.start = time.perf_counter(), loopback_bytes()

    def on_epoch_end(self, epoch, logs=None):
        self.cost = time.perf_counter() - self.start[0], loopback_bytes() - self.start[1]
        self.resident.append(round(resident_megabytes()))


def time_steps(strategy, args, steps=30):
    """Milliseconds, and kB that a worker sends, per step. The sides take turns."""
    sides = {"replicated 2^18": (18, False), "sharded 2^18": (18, True), "sharded 2^22": (22, True)}
    jobs = {
        name: (model_of(strategy, 2**size, 16, sharded), batches(2**size, 256, steps, 100).cache())
        for name, (size, sharded) in sides.items()
    }
    costs = {name: [] for name in jobs}
    for _ in range(args.repeats + 1):
        for name, (model, data) in jobs.items():
            model.fit(data, verbose=0, callbacks=[meter := Meter()])
            costs[name].append(meter.cost)
    scales = 1e3 / steps, 1e-3 / steps / strategy.num_replicas_in_sync
    return {
        name: [
            statistics.median(c) * s for c, s in zip(np.transpose(runs[1:]), scales, strict=True)
        ]
        for name, runs in costs.items()
    }


def speed(args):
    for workers in args.workers:
        found = cluster(time_steps, workers, args)[0]
        for name, (ms, sent) in found.items():
            ratio = ms / found["replicated 2^18"][0]
            print(f"{workers} workers, {name:16}{ms:6.1f} ms ({ratio:.2f}x) {sent:6.0f} kB each")


def train_long(strategy, args):
    rows, meter = 2**23 >> args.shrink, Meter()
    data = batches(rows, 32, 500 >> args.shrink // 2, 20)
    history = model_of(strategy, rows, 64, True).fit(data, epochs=10, verbose=0, callbacks=[meter])
    return {"losses": history.history["loss"], "resident": meter.resident}


def memory(args):
    """A table of 2 GiB on three workers, for 5,000 steps, against one process."""
    found = cluster(train_long, 3, args)
    expected = train_long(tf.distribute.get_strategy(), args)["losses"]
    print(f"one process: losses from {expected[0]:.4f} to {expected[-1]:.4f}")
    for each in found:
        error = np.abs(np.subtract(each["losses"], expected)).max()
        print(f"peak {each['peak']:.0f} MiB, losses within {error:.1e}, MiB {each['resident']}")


def train_large(strategy, args):
    """Trains one epoch on four workers. On two, it resumes, trains another and exports."""
    rows, first = 2**28 >> args.shrink, strategy.num_replicas_in_sync == 4
    times, start = {}, time.perf_counter()

    def lap(name):
        times[name] = round(time.perf_counter() - start - sum(times.values()), 1)

    model, probe = model_of(strategy, rows, 8, True), examples(rows, 64, 100)[0]
    lap("build")
    found = {"seconds": times}
    backup = kp.callbacks.BackupAndRestore(args.folder / "backup", delete_checkpoint=not first)

    def begin(logs):
        lap("restore")
        found["before"] = model.predict_on_batch(probe).tolist()

    before = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: lap("train"))
    after = keras.callbacks.LambdaCallback(
        on_train_begin=begin, on_epoch_end=lambda *_: lap("save")
    )
    data = batches(rows, 256, 30, 100)
    model.fit(data, epochs=1 if first else 2, verbose=0, callbacks=[before, backup, after])
    found["after"] = model.predict_on_batch(probe).tolist()
    lap("finish")
    if not first:
        model.export(args.folder / "export")
        lap("export")
    return found


def large(args):
    """A table of 8 GiB: four workers back up, two resume and export, and one process serves."""
    four, two = cluster(train_large, 4, args), cluster(train_large, 2, args)
    for found in (four, two):
        peaks = [round(each["peak"]) for each in found]
        print(f"{len(found)} workers: peaks {peaks} MiB, seconds {found[0]['seconds']}")
    probe = examples(2**28 >> args.shrink, 64, 100)[0].to_list()
    pairs = {
        "training changed the outputs by": (four[0]["before"], four[0]["after"]),
        "resuming changed them by": (four[0]["after"], two[0]["before"]),
        "the export differs by": (two[0]["after"], kp.serving.load(args.folder / "export")(probe)),
    }
    for name, pair in pairs.items():
        print(f"{name} {np.abs(np.subtract(*pair)).max():.1e}")


def cluster(job, workers, args):
    """What `job` returns on each of that many new workers."""
    command = [sys.executable, "-m", "benchmarks.distributed", *sys.argv[1:]]
    if any(run_local_cluster([*command, "--job", job.__name__, "--folder", args.folder], workers)):
        sys.exit("A worker failed.")
    return [json.loads((args.folder / f"{index}.json").read_text()) for index in range(workers)]


def main():
    parts = {part.__name__: part for part in (speed, memory, large)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--workers", type=int, nargs="+", default=[2, 3, 4], help="for `speed`")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--shrink", type=int, default=0, help="halve the large tables this often")
    parser.add_argument("--folder", type=Path, help="a place with 20 GB to spare, for `large`")
    parser.add_argument("--job", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.job and "TF_CONFIG" in os.environ:
        imported = resident_megabytes()
        strategy = tf.distribute.MultiWorkerMirroredStrategy()
        found = globals()[args.job](strategy, args)
        if args.job != time_steps.__name__:
            found["peak"] = peak_megabytes() - imported
        (args.folder / f"{strategy.cluster_resolver.task_id}.json").write_text(json.dumps(found))
        return
    with tempfile.TemporaryDirectory(dir=args.folder) as folder:
        args.folder = Path(folder)
        for name in args.only:
            parts[name](args)


if __name__ == "__main__":
    main()
