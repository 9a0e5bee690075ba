"""From a table or a fastText file of texts and labels to a SavedModel.

With no arguments, it learns which module of the standard library a docstring comes from.
"""

import argparse
import ast
import collections
import os
import random
import sys
import sysconfig
from pathlib import Path

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")

import keras
import tensorflow as tf

import kerasprefetch as kp

Rows = list[tuple[bytes, list[str]]]  # Each text with its labels.

MODULES = "argparse asyncio email http importlib logging multiprocessing tarfile unittest xml"


def read_docstrings() -> Rows:
    library, modules = Path(sysconfig.get_path("stdlib")), {}
    for module in MODULES.split():
        for path in sorted([*library.glob(f"{module}.py"), *library.glob(f"{module}/**/*.py")]):
            for node in ast.walk(ast.parse(path.read_bytes())):
                documented = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef
                if isinstance(node, documented) and (text := ast.get_docstring(node)):
                    modules.setdefault(" ".join(text.split()).encode(errors="replace"), module)
    return [(text, [module]) for text, module in modules.items()]


def read_file(path: str, text: str, label: str) -> Rows:
    columns = {"text": text, "label": label}
    columns = {key: int(name) if name.isdecimal() else name for key, name in columns.items()}
    types = dict.fromkeys(columns, tf.string)
    table = kp.data.read_table(path, columns, types=types, batch_size=1024)
    rows = []
    for batch in table:
        labels = batch["label"]
        # A fastText file, like any column of lists, gives each row a list of labels.
        lists = labels.to_list() if labels.shape.rank > 1 else labels.numpy()[:, None]
        for content, cells in zip(batch["text"].numpy(), lists, strict=True):
            names = [name for cell in cells if (name := cell.decode().strip())]
            if not names:
                raise ValueError(f"{path}: data row {len(rows) + 1} has no label.")
            rows.append((content, names))
    return rows


def read_tfds(name: str, text: str, label: str) -> tuple[Rows, Rows]:
    """The training split, and the test or validation split if one has labels."""
    _, info = kp.data.from_tfds(name, "train", with_info=True)
    if not {text, label} <= set(info.features):
        if not info.supervised_keys:
            raise ValueError(f"Give --text and --label: {name} has {sorted(info.features)}.")
        text, label = info.supervised_keys[:2]
    names = getattr(info.features[label], "names", None)

    def read(split: str) -> Rows:
        rows = kp.data.from_tfds(name, split).as_numpy_iterator()
        # TFDS gives the label -1 to rows whose label is withheld.
        known = (row for row in rows if not names or row[label] >= 0)
        return [(row[text], [names[row[label]] if names else str(row[label])]) for row in known]

    held_out = (read(split) for split in ("test", "validation") if split in info.splits)
    return read("train"), next(filter(None, held_out), [])


def load(args: argparse.Namespace) -> tuple[Rows, Rows]:
    if args.tfds:
        train, test = read_tfds(args.tfds, args.text, args.label)
    else:
        train = read_file(args.data, args.text, args.label) if args.data else read_docstrings()
        test = []
    if args.test:
        test = read_file(args.test, args.text, args.label)
    random.Random(0).shuffle(train)  # Files are often sorted by class.
    if not test:
        held_out = max(1, len(train) // 5)
        train, test = train[held_out:], train[:held_out]
    if len({label for _, labels in train for label in labels}) < 2:
        raise ValueError(
            f"Training needs two different labels, but its {len(train)} rows lack them."
        )
    return train, test


def parse_arguments(argv: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    source = parser.add_mutually_exclusive_group()
    source.add_argument("--data", help="a CSV, TSV, JSON Lines, Parquet or fastText file")
    source.add_argument("--tfds", metavar="NAME", help="a TensorFlow Datasets name or folder")
    parser.add_argument("--test", help="a file to test on (default: a fifth of the data)")
    parser.add_argument("--text", default="text", help="the text column, by name or from 0")
    parser.add_argument("--label", default="label", help="the label column, by name or from 0")
    parser.add_argument("--preset", default="fast", choices=["fast", "accurate"])
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--batch-size", type=int, default=64)
    parser.add_argument("--export", default="serving/classifier", help="the SavedModel's folder")
    return parser.parse_args(argv)


def print_classes(names: list[str], truths: list[list[str]], guesses: list[list[str]]) -> None:
    """Prints each class's precision, recall and number of held-out texts."""
    true, guessed, right = (collections.Counter[str]() for _ in range(3))
    for truth, guess in zip(truths, guesses, strict=True):
        true.update(set(truth))
        guessed.update(guess)
        right.update(set(truth) & set(guess))
    width = max(map(len, ["class", *names]))
    print(f"\n{'class':{width}}  precision  recall  texts")
    for name in names:
        rates = [f"{right[name] / n:.1%}" if n else "-" for n in (guessed[name], true[name])]
        print(f"{name:{width}}  {rates[0]:>9}  {rates[1]:>6}  {true[name]:5}")


def main(argv: list[str] | None = None) -> None:
    args = parse_arguments(argv)
    try:
        train, test = load(args)
    except (ValueError, OSError, ImportError) as error:
        sys.exit(f"error: {error}")
    counts = collections.Counter(label for _, labels in train for label in labels)
    names, multi_label = sorted(counts), any(len(labels) > 1 for _, labels in train)
    texts, truths = [text for text, _ in test], [labels for _, labels in test]
    print(f"{len(train)} texts to train on, {len(test)} held out, {len(names)} labels")
    if unseen := collections.Counter(n for labels in truths for n in labels if n not in counts):
        print(f"Held-out labels that training never saw count as errors: {dict(unseen)}")

    keras.utils.set_random_seed(0)
    model = kp.models.text_classifier(names, preset=args.preset, multi_label=multi_label)
    model.fit(*zip(*train, strict=True), batch_size=args.batch_size, epochs=args.epochs)

    folder = kp.export(model, args.export, top_k=None if multi_label else 5)
    answers = kp.serving.load(folder)(texts)
    ranked = [
        list(zip(*row, strict=True))
        for row in zip(answers["labels"], answers["scores"], strict=True)
    ]
    best = [row[0][0] for row in ranked]
    chosen = [[name for name, score in row if score > 0.5] for row in ranked]
    print_classes(names, truths, chosen if multi_label else [[name] for name in best])
    accuracy = sum(name in truth for name, truth in zip(best, truths, strict=True)) / len(test)
    baseline = sum(counts.most_common(1)[0][0] in truth for truth in truths) / len(test)
    print(f"\nHeld-out accuracy: {accuracy:.1%} (majority baseline: {baseline:.1%})")
    print(f"Exported to {folder}, which predicts:")
    for text, truth, ((name, score), *_) in zip(texts[:5], truths, ranked, strict=False):
        start = text.decode(errors="replace")[:60]
        print(f"  {name} ({score:.0%}; true: {', '.join(truth)}) {start!r}")


if __name__ == "__main__":
    main()
