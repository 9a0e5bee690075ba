"""`kp.models.next_item`: its accuracy, and the cost of its step as the catalogue grows.

`beauty` and `movielens` train on all but each user's last two items, and test on the last against
the whole catalogue less the history. The `_dev` parts score the second last item, for tuning.
"""

import collections
import gzip
import json
import math
import statistics
import time
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

import kerasprefetch as kp
from benchmarks import harness
from examples import recommend

Histories = list[list[int]]


def read_beauty(folder: Path) -> Histories:
    path = folder / "amazon_beauty" / "histories.jsonl.gz"
    with gzip.open(path, "rt", encoding="utf-8") as file:
        return [json.loads(line)["items"] for line in file]


def read_movielens(folder: Path) -> Histories:
    by_viewer = collections.defaultdict(list)
    for viewer, movie in recommend.read_movielens(folder / "movielens_small")[1]:
        by_viewer[viewer].append(movie)
    return list(by_viewer.values())


def batches_of(histories: Histories) -> tf.data.Dataset:
    rows = tf.data.Dataset.from_tensor_slices(kp.data.from_lists(histories))
    return rows.apply(kp.data.bucket_by_length(128, seed=0))


def report(name: str, recommended: Histories, truth: list[int]) -> float:
    """Counts HR@10 and NDCG@10 in plain Python, as a check on `evaluate`. Returns HR@10."""
    ranks = [ids.index(item) for ids, item in zip(recommended, truth, strict=True) if item in ids]
    hits, ndcg = len(ranks), sum(1 / math.log2(rank + 2) for rank in ranks)
    print(f"  {name:14}HR@10 {hits / len(truth):.2%}  NDCG@10 {ndcg / len(truth):.2%}")
    return hits / len(truth)


def leave_one_out(histories: Histories, held: int) -> dict[str, float]:
    train = [row[:-2] for row in histories]
    given, truth = [row[:-held] for row in histories], [row[-held] for row in histories]
    keras.utils.set_random_seed(0)
    start = time.perf_counter()
    model = kp.models.next_item(max(map(max, histories)) + 1)
    model.fit(batches_of(train), epochs=20, verbose=0)
    trained = time.perf_counter()
    logs = model.evaluate(given, truth, batch_size=256, verbose=0, return_dict=True)
    print(f"  fit {trained - start:.1f} s, evaluate {time.perf_counter() - trained:.1f} s: {logs}")
    ours = report("next_item", model.predict(given, batch_size=256, verbose=0).tolist(), truth)

    counts = collections.Counter(item for row in train for item in row)
    popular = [item for item, _ in counts.most_common()]
    unseen = [[i for i in popular[: len(seen) + 10] if i not in seen] for seen in map(set, given)]
    baseline = report("most popular", [ids[:10] for ids in unseen], truth)
    return {"next_item": ours, "most popular": baseline}


def beauty(folder: Path) -> dict[str, float]:
    return leave_one_out(read_beauty(folder), held=1)


def beauty_dev(folder: Path) -> None:
    leave_one_out(read_beauty(folder), held=2)


def movielens(folder: Path) -> None:
    leave_one_out(read_movielens(folder), held=1)


def movielens_dev(folder: Path) -> None:
    leave_one_out(read_movielens(folder), held=2)


def catalogue_size(folder: Path, sizes: tuple[int, ...] = (12_000, 1_000_000)) -> None:
    """Histories as long as Beauty's, with ids drawn evenly so that few rows are in the cache."""
    lengths, rng = [len(row) - 2 for row in read_beauty(folder)], np.random.default_rng(0)
    models = {size: kp.models.next_item(size) for size in sizes}
    data = {
        size: batches_of([rng.integers(size, size=n).tolist() for n in lengths]) for size in sizes
    }
    times = collections.defaultdict(list)
    for _ in range(4):
        for size, model in models.items():
            start, before = time.perf_counter(), int(model.optimizer.iterations)
            model.fit(data[size], verbose=0)
            steps = int(model.optimizer.iterations) - before
            times[size].append(1000 * (time.perf_counter() - start) / steps)
    # The first epoch traces the step.
    medians = {size: statistics.median(each[1:]) for size, each in times.items()}
    for size, median in medians.items():
        print(f"  {size:>9,} items: {median:.1f} ms per step, {median / medians[sizes[0]]:.2f}x")


def main() -> None:
    parts = (beauty, movielens, catalogue_size, beauty_dev, movielens_dev)
    folder, chosen = harness.chosen_parts(__doc__, *parts)
    for part in chosen:
        print(part.__name__, flush=True)
        part(folder)


if __name__ == "__main__":
    main()
