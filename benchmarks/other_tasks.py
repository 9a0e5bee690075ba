"""How the defaults of `preset="accurate"` carry over, against fastText tuned on each test split."""

import argparse
import gzip
import json
import random
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import against_fasttext, datasets, harness, peers
from benchmarks.datasets import Split, Task

Pairs = list[tuple[str, Any]]

GRID = [
    {"dim": 32, "epoch": epochs, "lr": rate, "wordNgrams": width}
    for epochs, rate in ((5, 0.5), (10, 0.2), (25, 0.5), (50, 0.5))
    for width in (1, 2)
]


def reviews(folder: Path, split: str, column: str, count: int) -> Pairs:
    with gzip.open(folder / "imdb" / f"{split}.jsonl.gz") as file:
        return [(row["text"], row[column]) for row in map(json.loads, file)][:count]


def genres(folder: Path, split: str) -> Pairs:
    with gzip.open(folder / "ud_en_ewt" / f"{split}.conllu.gz", "rt", encoding="utf-8") as file:
        notes = [line.strip().partition(" = ") for line in file if line.startswith("# ")]
    texts = [value for key, _, value in notes if key == "# text"]
    names = [value.split("-")[0] for key, _, value in notes if key == "# sent_id"]
    return list(zip(texts, names, strict=True))


def single_labels(split: Split) -> Pairs:
    pairs = zip(split.texts, split.labels, strict=True)
    return [(text, labels[0]) for text, labels in pairs if len(labels) == 1]


def as_task(train: Pairs, test: Pairs) -> Task:
    random.Random(0).shuffle(train)
    names = sorted({label for _, label in train + test})
    splits = [
        Split([t for t, _ in x], [names.index(label) for _, label in x]) for x in (train, test)
    ]
    return Task(*splits, len(names))


def tasks(folder: Path) -> Iterator[tuple[str, Task]]:
    for column in ("label", "rating"):
        parts = (reviews(folder, split, column, 5000) for split in ("train", "test"))
        yield f"IMDB {column}, 5,000 reviews", as_task(*parts)
    yield "EWT genre of a sentence", as_task(genres(folder, "train"), genres(folder, "test"))
    emotions = datasets.goemotions(folder)
    yield "GoEmotions, one label", as_task(*map(single_labels, (emotions.train, emotions.test)))


def tuned_fasttext(task: Task) -> float:
    with tempfile.TemporaryDirectory() as scratch:
        return max(peers.run_fasttext(task, Path(scratch), **each)["accuracy"] for each in GRID)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir", type=Path, required=True)
    leads = []
    for name, task in tasks(parser.parse_args().data_dir):
        model, _ = against_fasttext.fit(task, 64, 5, preset="accurate")
        ours = task.test.accuracy(against_fasttext.scores(model, task.test).argmax(axis=1))
        theirs = harness.in_fresh_process(tuned_fasttext, task)
        svm = task.test.accuracy(peers.svm_guesses(task, characters="IMDB" not in name))
        leads.append((ours - theirs, svm - theirs))
        print(f"{name:30} ours {ours:.1f}  fastText {theirs:.1f}  SVM {svm:.1f}", flush=True)
    print("Mean lead over fastText: ours {:.1f}, SVM {:.1f}".format(*np.mean(leads, axis=0)))


if __name__ == "__main__":
    main()
