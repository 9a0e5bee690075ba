"""A Transformer encoder as `Padded(block)` against the same blocks on padded batches."""

import argparse
import statistics
import time
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from keras import layers

import kerasprefetch as kp
from benchmarks import datasets

BINS, MAX_LENGTH, BATCH = 4096, 128, 64


def block(x: keras.KerasTensor, dropout: float, **mask: keras.KerasTensor) -> keras.KerasTensor:
    width = x.shape[-1]
    attended = layers.MultiHeadAttention(4, width // 4, dropout=dropout)(x, x, **mask)
    y = layers.LayerNormalization()(layers.Add()([x, layers.Dropout(dropout)(attended)]))
    hidden = layers.Dense(width)(layers.Dense(4 * width, "relu")(y))
    return layers.LayerNormalization()(layers.Add()([y, layers.Dropout(dropout)(hidden)]))


class Positions(layers.Layer):
    """Adds learnt positions to a padded batch."""

    def build(self, shape: tuple[int, ...]) -> None:
        self.positions = self.add_weight(shape=(MAX_LENGTH, shape[-1]), initializer="uniform")

    def call(self, x: tf.Tensor) -> tf.Tensor:
        return x + self.positions[: tf.shape(x)[1]]


def ragged_model(width: int, dropout: float) -> keras.Model:
    ids = keras.Input((None,), dtype="int64", ragged=True)
    x = kp.layers.PositionEmbedding(MAX_LENGTH)(kp.layers.RaggedEmbedding(BINS + 1, width)(ids))
    for _ in range(2):
        dense = keras.Input((None, width))
        x = kp.layers.Padded(keras.Model(dense, block(dense, dropout)))(x)
    return keras.Model(ids, layers.Dense(77)(kp.layers.RaggedPooling()(x)))


def padded_model(width: int, dropout: float) -> keras.Model:
    ids = keras.Input((None,), dtype="int64")
    # The mask is passed by hand, since an implicit one is lost at the first residual connection.
    mask = keras.ops.not_equal(ids, 0)
    x = Positions()(layers.Embedding(BINS + 1, width)(ids))
    for _ in range(2):
        x = block(x, dropout, attention_mask=mask[:, None])
    return keras.Model(ids, layers.Dense(77)(layers.GlobalAveragePooling1D()(x, mask=mask)))


def batches(split: datasets.Split, *, bucketed: bool, steps: int) -> tf.data.Dataset:
    ids = kp.layers.RaggedHashing(BINS)(kp.layers.Tokenize()(tf.constant(split.texts))) + 1
    order = np.random.default_rng(0).permutation(len(split.texts))
    rows = tf.data.Dataset.from_tensor_slices((tf.gather(ids, order), np.take(split.labels, order)))
    batch = kp.data.bucket_by_length(BATCH, seed=0) if bucketed else kp.data.ragged_batch(BATCH)
    return rows.apply(batch).shuffle(1000, seed=0, reshuffle_each_iteration=False).take(steps)


def cached(data: tf.data.Dataset) -> tf.data.Dataset:
    data = data.cache()
    return data.apply(tf.data.experimental.assert_cardinality(sum(1 for _ in data)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir", type=Path, required=True)
    parser.add_argument("--width", type=int, default=64)
    parser.add_argument("--dropout", type=float, default=0.1)
    parser.add_argument("--steps", type=int, default=15)
    parser.add_argument("--runs", type=int, default=9)
    parser.add_argument("--only", choices=["unbucketed", "bucketed"])
    args = parser.parse_args()

    split = datasets.banking77(args.data_dir).train
    ours, peer = ragged_model(args.width, args.dropout), padded_model(args.width, args.dropout)
    peer.set_weights(ours.get_weights())
    ids, _ = next(iter(batches(split, bucketed=False, steps=1)))
    difference = np.abs(ours(ids) - peer(ids.to_tensor())).max()
    print(f"With the same weights, the logits differ by at most {difference:.1e}")
    for model in (ours, peer):
        model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True))

    for bucketed in [args.only == "bucketed"] if args.only else [False, True]:
        ragged = cached(batches(split, bucketed=bucketed, steps=args.steps * (args.runs + 1)))
        padded = cached(ragged.map(lambda ids, labels: (ids.to_tensor(), labels)))
        sides = {"Padded(block)": (ours, ragged), "padded Keras": (peer, padded)}
        times: dict[str, list[float]] = {name: [] for name in sides}
        for run in range(args.runs + 1):
            for name, (model, all_steps) in sides.items():
                # Each run has new batches, since the CPU kernels keep a cache for each shape.
                data = all_steps.skip(run * args.steps).take(args.steps)
                start = time.perf_counter()
                model.fit(data, shuffle=False, verbose=0)
                times[name].append(1000 * (time.perf_counter() - start) / len(data))
        positions = np.concatenate([ids.numpy().ravel() for ids, _ in padded])
        print(f"{'Bucketed' if bucketed else 'Unbucketed'}: {np.mean(positions == 0):.0%} padding")
        # The first run traces the step, and is left out.
        medians = [statistics.median(each[1:]) for each in times.values()]
        for name, median in zip(sides, medians, strict=True):
            print(f"  {name:16}{median:.1f} ms per step")
        print(f"  Padded(block) is {medians[1] / medians[0]:.2f}x as fast")


if __name__ == "__main__":
    main()
