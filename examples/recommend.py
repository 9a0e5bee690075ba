"""Predicts the movie that a viewer rates next, from the movies that they rated before.

There are two recipes. `next-item` is `kp.models.next_item`, which needs the histories alone.
`two-tower` is built by hand, and also reads each movie's genres and title. The latest tenth of all
ratings is held out. `--data` takes a MovieLens folder with `ratings.csv` and `movies.csv`; without
it the viewers are made up.
"""

import argparse
import collections
import csv
from collections.abc import Callable
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

import kerasprefetch as kp

Movies = dict[str, np.ndarray]  # The columns `movie` (0, 1, ...), `genres` and `title`.
Ratings = list[tuple[int, int]]  # Viewer and movie, oldest first.

WIDTH = 64
HISTORY = 50


def catalogue(genres: list[str], titles: list[str]) -> Movies:
    texts = {"genres": np.array(genres, object), "title": np.array(titles, object)}
    return {"movie": np.arange(len(titles)), **texts}


def read_movielens(folder: Path) -> tuple[Movies, Ratings]:
    def read(name: str) -> list[dict[str, str]]:
        with (folder / name).open(newline="", encoding="utf-8") as file:
            return list(csv.DictReader(file))

    movies, ratings = read("movies.csv"), read("ratings.csv")
    numbers = {movie["movieId"]: number for number, movie in enumerate(movies)}
    # The file is sorted by movie, an order that ratings of the same second must not give away.
    np.random.default_rng(0).shuffle(ratings)
    ratings.sort(key=lambda rating: int(rating["timestamp"]))
    return (
        catalogue([movie["genres"] for movie in movies], [movie["title"] for movie in movies]),
        [(int(rating["userId"]), numbers[rating["movieId"]]) for rating in ratings],
    )


def made_up() -> tuple[Movies, Ratings]:
    """Viewers who each keep to one of eight genres."""
    rng = np.random.default_rng(0)
    movies = catalogue([f"Genre {i % 8}|Film" for i in range(160)], [f"No {i}" for i in range(160)])
    return movies, [(u, u % 8 + 8 * i) for u in range(300) for i in rng.permutation(20)[:12]]


def histories(ratings: Ratings, limit: int, start: int = 0) -> tf.RaggedTensor:
    """For each rating from `start` on, the last `limit` movies that its viewer rated before it."""
    seen, rows = collections.defaultdict(list), []
    for i, (viewer, movie) in enumerate(ratings):
        if i >= start:
            rows.append(seen[viewer][-limit:])
        seen[viewer].append(movie)
    return kp.data.from_lists(rows)


def next_item(movies: Movies, ratings: Ratings, cut: int, epochs: int) -> tuple[kp.Model, float]:
    """The first recipe: trains on the ratings before `cut`, and gives the recall@10 of the rest."""
    by_viewer = collections.defaultdict(list)
    for viewer, movie in ratings[:cut]:
        by_viewer[viewer].append(movie)
    rows = tf.data.Dataset.from_tensor_slices(kp.data.from_lists(list(by_viewer.values())))

    model = kp.models.next_item(len(movies["movie"]))
    model.fit(rows.apply(kp.data.bucket_by_length(128, seed=0)), epochs=epochs, verbose=2)
    earlier, later = histories(ratings, len(ratings), cut), [movie for _, movie in ratings[cut:]]
    logs = model.evaluate(earlier, later, batch_size=128, verbose=2, return_dict=True)
    return model, logs["hr_at_10"]


def build_model(num_movies: int) -> kp.Model:
    """Two towers, for the history and the candidate. The product of their vectors is the score."""
    layers = kp.layers
    inputs = {
        "history": keras.Input((None,), dtype="int64", ragged=True, name="history"),
        "movie": keras.Input((), dtype="int64", name="movie"),
        "genres": keras.Input((), dtype="string", name="genres"),
        "title": keras.Input((), dtype="string", name="title"),
    }
    table = layers.RaggedEmbedding(num_movies, WIDTH)
    watched = layers.EmbeddingBag(num_movies, WIDTH, shared_with=table)
    spans = [watched(layers.Truncate(n, "tail")(inputs["history"])) for n in (2, 10, HISTORY)]
    viewer = keras.layers.Dense(WIDTH)(keras.layers.Dropout(0.3)(keras.layers.concatenate(spans)))

    def bag(name: str, num_bins: int, **options: str) -> keras.KerasTensor:
        ids = layers.RaggedHashing(num_bins)(layers.Tokenize(**options)(inputs[name]))
        return layers.EmbeddingBag(num_bins, WIDTH, "sqrtn", "zeros")(ids)

    described = bag("genres", 512, separator="|") + bag("title", 2**15, punctuation="strip")
    return kp.Model(inputs, keras.ops.stack([viewer, table(inputs["movie"]) + described], axis=1))


def in_batch_softmax(log_counts: tf.Tensor, vectors: tf.Tensor) -> tf.Tensor:
    """The batch's other movies are the negatives, corrected for how often each is drawn."""
    scores = tf.matmul(vectors[:, 0], vectors[:, 1], transpose_b=True)
    scores -= tf.reshape(log_counts, [1, -1])
    return tf.nn.sparse_softmax_cross_entropy_with_logits(tf.range(tf.shape(scores)[0]), scores)


def recall_at_10(scores_of: Callable[[int], np.ndarray], ratings: Ratings, start: int) -> float:
    """How often a rating from `start` on is among the ten best movies its viewer has not rated."""
    seen, hits = collections.defaultdict(list), 0
    for i, (viewer, movie) in enumerate(ratings):
        if i >= start:
            scores = np.array(scores_of(i), float)
            scores[seen[viewer]] = -np.inf
            hits += movie in np.argpartition(-scores, 10)[:10]
        seen[viewer].append(movie)
    return hits / (len(ratings) - start)


def two_tower(movies: Movies, ratings: Ratings, cut: int, epochs: int) -> tuple[kp.Model, float]:
    """The second recipe, with the arguments and the results of the first."""
    num_movies = len(movies["movie"])
    rated, history = np.array([movie for _, movie in ratings]), histories(ratings, HISTORY)
    log_counts = np.log(np.bincount(rated[:cut])[rated[:cut]])

    def inputs(history: tf.RaggedTensor, candidates: np.ndarray) -> dict:
        return {"history": history, **{name: part[candidates] for name, part in movies.items()}}

    model = build_model(num_movies)
    model.compile(kp.optimizers.RowwiseAdagrad(0.05), in_batch_softmax)
    train = inputs(history[:cut], rated[:cut])
    model.fit(train, log_counts, batch_size=256, epochs=epochs, verbose=2)

    no_history = tf.RaggedTensor.from_row_lengths(rated[:0], [0] * num_movies)
    candidates = model(inputs(no_history, movies["movie"]))[:, 1].numpy()
    viewers = model(inputs(history[cut:], rated[cut:]))[:, 0].numpy()
    return model, recall_at_10(lambda i: candidates @ viewers[i - cut], ratings, cut)


def main(arguments: list[str] | None = None) -> tuple[kp.Model, dict[str, float]]:
    """Returns the last model that it trained, and each recall. `"model"` is that model's."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path)
    parser.add_argument("--recipe", choices=["next-item", "two-tower", "both"], default="both")
    parser.add_argument("--epochs", type=int, help="by default 20 for next-item, 4 for two-tower")
    parser.add_argument("--dev", action="store_true", help="drop the latest tenth first, to tune")
    options = parser.parse_args(arguments)
    movies, ratings = read_movielens(options.data) if options.data else made_up()
    ratings = ratings[: len(ratings) * 9 // 10] if options.dev else ratings
    cut, num_movies = len(ratings) * 9 // 10, len(movies["movie"])
    counts = np.bincount([movie for _, movie in ratings[:cut]], minlength=num_movies)

    recalls = {"most popular": recall_at_10(lambda _: counts, ratings, cut)}
    for name, recipe, epochs in (("next-item", next_item, 20), ("two-tower", two_tower, 4)):
        if options.recipe in (name, "both"):
            keras.utils.set_random_seed(0)
            epochs = epochs if options.epochs is None else options.epochs
            model, recall = recipe(movies, ratings, cut, epochs)
            recalls[name] = recall
    for name, value in recalls.items():
        print(f"recall@10, {name}: {value:.2%}")
    return model, {**recalls, "model": recall}


if __name__ == "__main__":
    main()
