"""The peer for tagging: CRFsuite with window, affix and shape features."""

import itertools
import tempfile
from pathlib import Path

import pycrfsuite

Rows = list[list[str]]


def shape(word: str) -> str:
    kinds = (
        "X" if c.isupper() else "x" if c.isalpha() else "d" if c.isdigit() else c for c in word
    )
    return "".join(kind for kind, _ in itertools.groupby(kinds))


def features(words: list[str]) -> Rows:
    lower = ["<s>", "<s>", *(word.lower() for word in words), "</s>", "</s>"]
    shapes = ["<s>", *map(shape, words), "</s>"]
    return [
        [
            "bias",
            *(f"word{step}={lower[i + 2 + step]}" for step in (-2, -1, 0, 1, 2)),
            *(f"shape{step}={shapes[i + 1 + step]}" for step in (-1, 0, 1)),
            *(f"prefix{n}={word[:n]}" for n in (1, 2, 3)),
            *(f"suffix{n}={word[-n:]}" for n in (1, 2, 3, 4)),
        ]
        for i, word in enumerate(lower[2:-2])
    ]


def train(sentences: Rows, labels: Rows) -> pycrfsuite.Tagger:
    trainer = pycrfsuite.Trainer("lbfgs", verbose=False)
    trainer.set_params(
        {"c1": 0.05, "c2": 0.05, "max_iterations": 100, "feature.possible_transitions": True}
    )
    for words, tags in zip(sentences, labels, strict=True):
        trainer.append(features(words), tags)
    tagger = pycrfsuite.Tagger()
    with tempfile.TemporaryDirectory() as folder:
        path = str(Path(folder, "model"))
        trainer.train(path)
        tagger.open(path)
    return tagger
