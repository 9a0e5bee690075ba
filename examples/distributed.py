"""Trains a text classifier on several workers.

    python examples/distributed.py                      # starts two workers on this machine
    python examples/distributed.py --sharded-rows 50000000   # each holds half of a 3 GiB table
    TF_CONFIG='{"cluster": ..., "task": ...}' python examples/distributed.py --data records

With `TF_CONFIG` set, the process is one worker of that cluster. TensorFlow's workers listen on
every network interface and ask for no credentials, so run them on a network that you trust.
"""

import argparse
import contextlib
import json
import os
import random
import socket
import subprocess
import sys
import tempfile
import time

import keras
import tensorflow as tf

import kerasprefetch as kp


def run_local_cluster(command, num_workers, patience=0):
    """Runs `command` once for each worker, and gives their exit statuses.

    If one fails, the others get `patience` seconds to end by themselves.
    """
    with contextlib.ExitStack() as stack:
        free = [socket.create_server(("127.0.0.1", 0)) for _ in range(num_workers)]
        ports = [stack.enter_context(each).getsockname()[1] for each in free]
    cluster = {"worker": [f"localhost:{port}" for port in ports]}
    workers = []
    try:
        for index in range(num_workers):
            config = json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}})
            workers.append(subprocess.Popen(command, env=os.environ | {"TF_CONFIG": config}))
        while None in (statuses := [worker.poll() for worker in workers]) and patience >= 0:
            time.sleep(0.1)
            patience -= 0.1 * any(statuses)
        return statuses
    finally:
        for worker in workers:
            worker.kill()
            worker.wait()


def made_up_texts(count=2000):
    """Sentences of common words, with a few that give away one of two topics."""
    rng = random.Random(0)
    common = ["the", "a", "of", "and", "today", "very", "was", "is", "our", "their"]
    topics = [["rain", "wind", "cloud", "snow"], ["goal", "match", "team", "coach"]]
    labels = [rng.randrange(2) for _ in range(count)]
    texts = [
        " ".join(rng.choices(common, k=rng.randrange(12)) + rng.choices(topics[label], k=2))
        for label in labels
    ]
    return tf.data.Dataset.from_tensor_slices({"text": texts, "label": labels})


def sharded_classifier(num_classes, num_rows):
    """Words and bigrams in a table of which each worker holds only its own rows."""
    text = keras.Input((), dtype="string", name="text")
    ids = kp.layers.NGramHashing(num_rows, widths=(1, 2))(kp.layers.Tokenize()(text))
    pooled = kp.layers.EmbeddingBag(num_rows, 16, "sqrtn", "zeros", sharded=True)(ids)
    model = kp.Model(text, keras.layers.Dense(num_classes, "softmax")(pooled))
    model.compile(
        kp.optimizers.RowwiseAdagrad(0.07), "sparse_categorical_crossentropy", metrics=["accuracy"]
    )
    return model


def train(args):
    # This comes before any other TensorFlow op.
    strategy = tf.distribute.MultiWorkerMirroredStrategy()
    chief = strategy.extended.should_checkpoint
    with strategy.scope():
        if args.sharded_rows:
            model = sharded_classifier(args.classes, args.sharded_rows)
        else:
            model = kp.models.text_classifier(args.classes)

    # Every worker builds the same pipeline, and `fit` gives each row to one of them.
    rows = kp.data.read_tfrecords(args.data) if args.data else made_up_texts()
    rows = rows.map(lambda row: (row["text"], row["label"]))
    batch = kp.data.ragged_batch(args.batch_size)
    held_out = rows.take(args.held_out).apply(batch)
    # With a seed, a restarted job can go back to the very batch of its backup.
    batches = rows.skip(args.held_out).shuffle(10_000, seed=0).apply(batch)

    backup = kp.callbacks.BackupAndRestore(f"{args.out}/backup", save_freq=1000)
    model.fit(batches, epochs=args.epochs, callbacks=[backup], verbose=2 if chief else 0)
    # Every worker makes these calls too, since the others may need its rows.
    accuracy = model.evaluate(held_out, verbose=0, return_dict=True)["accuracy"]
    folder = model.export(f"{args.out}/model", prune=bool(args.sharded_rows))
    if chief:
        print(f"{strategy.num_replicas_in_sync} replicas, held-out accuracy {accuracy:.1%}")
        print(f"Exported to {folder}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "--workers", type=int, default=2, help="without TF_CONFIG, how many to start"
    )
    parser.add_argument("--data", help="a write_tfrecords folder of `text` and integer `label`")
    parser.add_argument("--classes", type=int, default=2)
    parser.add_argument("--sharded-rows", type=int, help="shard a table of this many rows")
    parser.add_argument("--held-out", type=int, default=200, help="rows to evaluate on")
    parser.add_argument("--batch-size", type=int, default=128, help="over all workers")
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--out", help="for the backup and the export; all workers must see it")
    args = parser.parse_args()
    if args.workers < 1:
        parser.error("--workers must be at least 1")
    args.out = args.out or tempfile.mkdtemp(prefix="distributed-")

    if "TF_CONFIG" in os.environ:
        train(args)
        return
    statuses = run_local_cluster([sys.executable, *sys.argv, "--out", args.out], args.workers)
    if any(statuses):
        sys.exit(f"A worker failed. Run again with --out {args.out} to resume.")


if __name__ == "__main__":
    main()
