"""The text data sets, as Python lists. `docs/benchmarks.md` gives the layout of `--data-dir`."""

import csv
import gzip
import json
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass
class Split:
    texts: list[str]
    labels: list[Any]  # A class number for each text, or a list of them.

    def accuracy(self, guesses: Iterable[int]) -> float:
        right = sum(guess == label for guess, label in zip(guesses, self.labels, strict=True))
        return 100 * float(right) / len(self.labels)


@dataclass
class Task:
    train: Split
    test: Split
    num_classes: int
    multi_label: bool = False
    dev: Split | None = None


def imdb(folder: Path) -> Task:
    def read(name: str) -> Split:
        with gzip.open(folder / "imdb" / f"{name}.jsonl.gz", "rt", encoding="utf-8") as file:
            rows = [json.loads(line) for line in file]
        names = sorted({row["label"] for row in rows})
        return Split([row["text"] for row in rows], [names.index(row["label"]) for row in rows])

    return Task(read("train"), read("test"), 2)


def banking77(folder: Path) -> Task:
    def read(name: str) -> Split:
        with (folder / "banking77" / f"{name}.csv").open(newline="", encoding="utf-8") as file:
            rows = list(csv.DictReader(file))
        names = sorted({row["category"] for row in rows})
        return Split([row["text"] for row in rows], [names.index(row["category"]) for row in rows])

    return Task(read("train"), read("test"), 77)


def goemotions(folder: Path) -> Task:
    def read(name: str) -> Split:
        lines = (folder / "goemotions" / f"{name}.tsv").read_text("utf-8").rstrip("\n").split("\n")
        rows = [line.split("\t") for line in lines]
        return Split([row[0] for row in rows], [list(map(int, row[1].split(","))) for row in rows])

    return Task(read("train"), read("test"), 28, multi_label=True, dev=read("dev"))
