"""Bucketed batches of EWT sentences from TFRecords, beside stock TensorFlow.

    python -m benchmarks.batching --data-dir DIR [--only speed padding memory fixed]

DIR holds `ud_en_ewt/train.conllu.gz`, from Universal Dependencies.
"""

import gzip
import re
import statistics
import tempfile
import time
from pathlib import Path

import tensorflow as tf

import kerasprefetch as kp
from benchmarks import harness

AUTOTUNE = tf.data.AUTOTUNE
BATCH_SIZE = 32
SHUFFLE_BUFFER = 4096
# Chosen for EWT, so that stock bucketing pads as little as it can with full batches.
BOUNDARIES = [3, 5, 7, 9, 12, 15, 18, 22, 26, 32, 40, 50, 70]
FEATURES = {
    "id": tf.io.FixedLenFeature([], tf.string),
    "length": tf.io.FixedLenFeature([], tf.int64),
    "tokens": tf.io.FixedLenSequenceFeature([], tf.int64, allow_missing=True),
    "tags": tf.io.FixedLenSequenceFeature([], tf.int64, allow_missing=True),
}


def read_sentences(data_dir):
    """EWT's training sentences, with words and tags as ids."""
    text = gzip.decompress((data_dir / "ud_en_ewt" / "train.conllu.gz").read_bytes()).decode()
    words, tags, token_ids, tag_ids = {}, {}, [], []
    for block in text.strip().split("\n\n"):
        rows = [line.split("\t") for line in block.split("\n") if re.match(r"\d+\t", line)]
        token_ids.append([words.setdefault(row[1], len(words) + 1) for row in rows])
        tag_ids.append([tags.setdefault(row[3], len(tags) + 1) for row in rows])
    return tf.data.Dataset.from_tensor_slices(
        {
            "id": [f"sentence-{i}" for i in range(len(token_ids))],
            "length": tf.constant([len(row) for row in token_ids], tf.int64),
            "tokens": tf.ragged.constant(token_ids, tf.int64),
            "tags": tf.ragged.constant(tag_ids, tf.int64),
        }
    )


def stock(folder):
    files = sorted(str(path) for path in Path(folder).glob("*.tfrecord*"))
    return (
        tf.data.TFRecordDataset(files)
        .shuffle(SHUFFLE_BUFFER, seed=0)
        .map(lambda record: tf.io.parse_single_example(record, FEATURES), AUTOTUNE)
        .bucket_by_sequence_length(
            lambda row: tf.shape(row["tokens"])[0], BOUNDARIES, [BATCH_SIZE] * (len(BOUNDARIES) + 1)
        )
        .prefetch(AUTOTUNE)
    )


def ours(folder, transform, batch_size=1024):
    records = kp.data.read_tfrecords(
        folder, batch_size=batch_size, shuffle_buffer=SHUFFLE_BUFFER, seed=0
    )
    return records.apply(transform).prefetch(AUTOTUNE)


@tf.function
def drain(iterator):
    """Takes every batch in a graph, as `fit` does, and counts the rows."""
    rows = 0
    for batch in iterator:
        rows += tf.shape(batch["length"])[0]
    return rows


def race(pipelines, rows, rounds=3):
    """Prints each pipeline's median rate over whole epochs, and its ratio to the first one's."""
    times = {name: [] for name in pipelines}
    for dataset in pipelines.values():
        next(iter(dataset))
        drain.get_concrete_function(iter(dataset))
    for _ in range(rounds):
        for name, dataset in pipelines.items():
            start = time.perf_counter()
            iterator = iter(dataset)
            assert drain(iterator) == rows
            times[name].append(time.perf_counter() - start)
            # Off the clock, since it may wait for the autotuner's next wake-up.
            del iterator
    rates = {name: rows / statistics.median(seconds) for name, seconds in times.items()}
    peer = next(iter(rates.values()))
    for name, rate in rates.items():
        print(f"  {name:<44}{rate:>10,.0f} records per second {rate / peer:>6.1f}x")


def speed(sentences, folders):
    fast = {"batched": True, "seed": 0}
    for copies, rounds in [(1, 5), (10, 1)]:
        folder, rows = folders[copies], copies * len(sentences)
        print(f"Epochs of {rows:,} records, each from a new iterator")
        pipelines = {
            "stock": stock(folder),
            "bucket_by_length": ours(folder, kp.data.bucket_by_length(BATCH_SIZE, **fast)),
            "bucket_by_length, pad=True": ours(
                folder, kp.data.bucket_by_length(BATCH_SIZE, pad=True, **fast)
            ),
            "bucket_by_length, the same boundaries": ours(
                folder, kp.data.bucket_by_length(BATCH_SIZE, BOUNDARIES, **fast)
            ),
            "batch_by_tokens(512)": ours(folder, kp.data.batch_by_tokens(512, **fast)),
        }
        if copies == 1:
            pipelines["bucket_by_length, single elements"] = ours(
                folder, kp.data.bucket_by_length(BATCH_SIZE, seed=0), batch_size=None
            )
        race(pipelines, rows, rounds)


def padding(sentences, folders):
    print("Share of padding")
    pipelines = {
        "ragged_batch(32), if it were padded": ours(folders[1], lambda d: d, BATCH_SIZE),
        f"stock, {len(BOUNDARIES)} tuned boundaries": stock(folders[1]),
        "bucket_by_length(32)": ours(folders[1], kp.data.bucket_by_length(32, batched=True)),
        "batch_by_tokens(512)": ours(folders[1], kp.data.batch_by_tokens(512, batched=True)),
    }
    for name, dataset in pipelines.items():
        report = kp.data.profile(dataset, length="length", max_seconds=600)
        assert report.elements == len(sentences)
        print(f"  {name:<44}{report.padding_share:>10.1%}")


def peak_megabytes(folder):
    """The peak resident memory of this process, which runs on Linux, after one epoch."""
    drain(iter(ours(folder, kp.data.bucket_by_length(BATCH_SIZE, batched=True))))
    return harness.peak_megabytes()


def memory(sentences, folders):
    print("Peak memory of a new process, TensorFlow included")
    for copies, folder in folders.items():
        peak = harness.in_fresh_process(peak_megabytes, folder)
        print(f"  {f'{copies * len(sentences):,} records':<44}{peak:>10.0f} MB")


def fixed(sentences, folders):
    print("Elements with no variable axis, batch 256")
    rows = 200_000
    elements = tf.data.Dataset.from_tensor_slices({"text": ["text"] * rows, "length": [4] * rows})
    race(
        {"stock batch": elements.batch(256), "ragged_batch": kp.data.ragged_batch(256)(elements)},
        rows,
    )


def write(sentences, root):
    """The sentences as TFRecords, once and ten times over."""
    folders = {copies: f"{root}/{copies}" for copies in (1, 10)}
    for copies, folder in folders.items():
        kp.data.write_tfrecords(sentences.repeat(copies), folder, num_shards=4)
    return folders


def main():
    data_dir, parts = harness.chosen_parts(__doc__, speed, padding, memory, fixed)
    sentences = read_sentences(data_dir)
    with tempfile.TemporaryDirectory() as root:
        folders = write(sentences, root)
        for part in parts:
            part(sentences, folders)


if __name__ == "__main__":
    main()
