"""Predicts clicks from a day-partitioned Parquet log, continues on a second day, and exports.

Without `--data`, it writes a SYNTHETIC log, in which users click on items that suit hidden tastes.
Its AUC says nothing about real data. Your own folder needs the columns that `synthetic_day` makes,
in subfolders `day=1`, `day=2` and so on.
"""

import argparse
import tempfile
from pathlib import Path

import keras
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import tensorflow as tf

import kerasprefetch as kp

FEATURES = ["price", "user", "item", "country", "genres", "topics", "topic_weights"]
WIDTH = 8


def synthetic_day(day: int, rows: int) -> pa.Table:
    """One day of made-up impressions. Each day, 50 users and 20 items leave and as many arrive."""
    world, today = np.random.default_rng(0), np.random.default_rng(day)
    keenness, appeal, pull = world.normal(size=(3, 10_000))
    liking = world.normal(size=(4, 6))
    user = 50 * day + today.integers(200, size=rows)
    item = 20 * day + today.integers(100, size=rows)
    price = today.lognormal(2, 0.5, rows)
    genres = [sorted({i % 6, i // 6 % 6}) for i in item]
    topics = [today.choice(30, today.integers(4), replace=False) for _ in range(rows)]
    weights = [today.random(len(row)) for row in topics]

    logits = keenness[user] + appeal[item] - (np.log(price) - 2) - 1
    logits += [liking[u % 4, row].mean() for u, row in zip(user, genres, strict=True)]
    logits += [pull[row] @ weight for row, weight in zip(topics, weights, strict=True)]
    return pa.table(
        {
            "day": [day] * rows,
            "price": pa.array(price, mask=today.random(rows) < 0.05),
            "user": [f"user-{u}" for u in user],
            "item": item + 10**15,
            "country": np.array(["br", "de", "jp", "nz"])[user % 4],
            "genres": [[f"genre-{genre}" for genre in row] for row in genres],
            "topics": topics,
            "topic_weights": weights,
            "clicked": today.random(rows) < 1 / (1 + np.exp(-logits)),
        }
    )


def read_day(folder: Path, batch_size: int) -> tf.data.Dataset:
    return kp.data.read_table(
        folder,
        FEATURES,
        label="clicked",
        types={("price", "topic_weights", "clicked"): tf.float32},
        defaults={"price": 0.0},
        batch_size=batch_size,
        shuffle_buffer=65_536,
        seed=0,
    )


def build_model(capacity: int) -> kp.Model:
    layers = kp.layers
    single = {"price": "float32", "user": "string", "item": "int64", "country": "string"}
    lists = {"genres": "string", "topics": "int64", "topic_weights": "float32"}
    x = {name: keras.Input((), dtype=dtype, name=name) for name, dtype in single.items()}
    x |= {n: keras.Input((None,), dtype=t, ragged=True, name=n) for n, t in lists.items()}

    crossed = layers.RaggedCross(2**12)([x["country"], x["genres"]])
    vectors = [
        keras.ops.log1p(keras.ops.expand_dims(x["price"], -1)) - 2,
        # New users and items keep coming. Each gets its own row once it has been seen twice.
        layers.DynamicEmbedding(capacity, WIDTH, min_count=2, name="users")(x["user"]),
        layers.DynamicEmbedding(capacity, WIDTH, min_count=2, name="items")(x["item"]),
        layers.EmbeddingBag(2**10, WIDTH, "mean")(layers.RaggedHashing(2**10)(x["genres"])),
        layers.DynamicEmbedding(capacity, WIDTH, "sum")(x["topics"], x["topic_weights"]),
        layers.EmbeddingBag(2**12, WIDTH, "mean")(crossed),
    ]
    hidden = keras.layers.Dense(32, "relu")(keras.layers.Concatenate()(vectors))
    model = kp.Model(x, keras.layers.Dense(1, "sigmoid", name="click")(hidden))

    optimizers = keras.optimizers.OptimizerMap(
        keras.optimizers.Adam(0.005), {".*/embeddings": kp.optimizers.RowwiseAdagrad(0.1)}
    )
    model.compile(
        keras.optimizers.MultiOptimizer(optimizers),
        "binary_crossentropy",
        metrics=[keras.metrics.AUC(name="auc")],
    )
    return model


def main(arguments: list[str] | None = None) -> dict[str, float]:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="a folder with subfolders day=1, day=2, ...")
    parser.add_argument("--rows", type=int, default=20_000, help="synthetic rows per day")
    parser.add_argument("--batch-size", type=int, default=256)
    parser.add_argument("--capacity", type=int, default=100_000, help="rows per dynamic table")
    parser.add_argument("--export", type=Path, help="a folder for the SavedModel")
    options = parser.parse_args(arguments)
    keras.utils.set_random_seed(0)

    with tempfile.TemporaryDirectory() as scratch:
        log = options.data or Path(scratch, "log")
        if not options.data:
            print("Using synthetic data.")
            for day in (1, 2):
                pq.write_to_dataset(synthetic_day(day, options.rows), log, partition_cols=["day"])
        days = sorted(log.glob("day=*"), key=lambda folder: (len(folder.name), folder.name))
        if not days:
            parser.error(f"{log} has no subfolders such as day=1")

        scores, saved = {}, Path(scratch, "clicks.keras")
        for day in days:
            # In production each day is a new process, which starts from the file of the last.
            model = keras.saving.load_model(saved) if scores else build_model(options.capacity)
            train, held = kp.data.hold_out(read_day(day, options.batch_size), 0.1)
            before = model.evaluate(held, verbose=0, return_dict=True)["auc"]
            after = model.fit(train, validation_data=held, verbose=0).history["val_auc"][-1]
            scores |= {f"{day.name} before": before, f"{day.name} after": after}
            users = model.get_layer("users").num_keys
            print(f"{day.name}: AUC {before:.3f} before training, {after:.3f} after; {users} users")
            model.save(saved)

        path = kp.export(model, options.export or Path(scratch, "clicks"), defaults={"price": 0.0})
        request = {
            "user": ["user-120", "a stranger"],
            "item": [10**15 + 50] * 2,
            "country": ["br", "nz"],
            "genres": [["genre-2"], ["genre-2"]],
            "topics": [[3, 7], []],
            "topic_weights": [[0.9, 0.1], []],
        }
        print("click probabilities:", np.ravel(kp.serving.load(path)(request)))
    return scores


if __name__ == "__main__":
    main()
