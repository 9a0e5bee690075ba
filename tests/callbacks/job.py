"""A small job on shuffled, bucketed rows, with dropout. As a script, it is killed three times."""

import multiprocessing
import os
import pickle
import signal
import sys
from pathlib import Path

import keras
import tensorflow as tf

import kerasprefetch as kp
from tests.model import toys

ROWS = [[row] * (1 + row % 4) for row in range(24)]
LABELS = [row % 3 for row in range(24)]


def make_model(rows=24):
    ids = keras.Input((None,), dtype="int64", ragged=True)
    vectors = keras.layers.Dropout(0.3, seed=1)(kp.layers.EmbeddingBag(rows, 3)(ids))
    model = toys.with_fixed_weights(kp.Model(ids, vectors))
    model.compile(kp.optimizers.LazyAdam(0.1), toys.logits_loss(), metrics=["accuracy"])
    return model


def bucketed(seed=1):
    rows = tf.data.Dataset.from_tensor_slices((toys.ragged(ROWS, tf.int64), LABELS))
    return rows.shuffle(24, seed).apply(kp.data.bucket_by_length(4, pool_size=2, seed=seed))


def train(folder, kill_in_save):
    """Trains with a backup every two steps, and dies before it can finish one of them."""
    renames, rename = iter(range(1, 100)), tf.io.gfile.rename

    def rename_or_die(*args, **kwargs):
        if next(renames) == kill_in_save:
            os.kill(os.getpid(), signal.SIGKILL)
        rename(*args, **kwargs)

    tf.io.gfile.rename, model = rename_or_die, make_model()
    backup = kp.callbacks.BackupAndRestore(folder / "backup", save_freq=2)
    history = model.fit(bucketed(), epochs=3, verbose=0, callbacks=[backup])
    (folder / "result").write_bytes(pickle.dumps((history.epoch, model.get_weights())))


if __name__ == "__main__":
    # No TensorFlow op has run yet, so a fork is as good as a new process.
    for kill in (3, 4, 5, None):
        process = multiprocessing.get_context("fork").Process(
            None, train, None, (Path(sys.argv[1]), kill)
        )
        process.start()
        process.join()
        assert process.exitcode == (-signal.SIGKILL if kill else 0)
