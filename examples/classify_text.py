"""From a table of texts and labels to a SavedModel.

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

Rows = list[tuple[bytes, str]]

MODULES = "argparse asyncio email http importlib logging multiprocessing tarfile unittest xml"


def read_docstrings() -> Rows:
    library, modules = Path(sysconfig.get_path("stdlib")), {}
    for module in MODULES.split():
        for path in sorted([*library.glob(f"{module}.py"), *library.glob(f"{module}/**/*.py")]):
            for node in ast.walk(ast.parse(path.read_bytes())):
                documented = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef
                if isinstance(node, documented) and (text := ast.get_docstring(node)):
                    modules.setdefault(" ".join(text.split()).encode(errors="replace"), module)
    return list(modules.items())


def read_file(path: str, text: str, label: str) -> Rows:
    columns = {"text": text, "label": label}
    columns = {key: int(name) if name.isdecimal() else name for key, name in columns.items()}
    types = dict.fromkeys(columns, tf.string)
    table = kp.data.read_table(path, columns, types=types, batch_size=1024)
    rows = [
        (text, label.decode().strip())
        for batch in table.as_numpy_iterator()
        for text, label in zip(batch["text"], batch["label"], strict=True)
    ]
    for number, (_, name) in enumerate(rows, start=1):
        if not name:
            raise ValueError(f"{path}: data row {number} has no label.")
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
        return [(row[text], names[row[label]] if names else str(row[label])) for row in known]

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
    if len({label for _, label in train}) < 2:
        raise ValueError(
            f"Training needs two different labels, but its {len(train)} rows lack them."
        )
    return train, test


def parse_arguments(argv: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    source = parser.add_mutually_exclusive_group()
    source.add_argument("--data", help="a CSV, TSV, JSON Lines or Parquet file")
    source.add_argument("--tfds", metavar="NAME", help="a TensorFlow Datasets name or folder")
    parser.add_argument("--test", help="a file to test on (default: a fifth of the data)")
    parser.add_argument("--text", default="text", help="the text column, by name or from 0")
    parser.add_argument("--label", default="label", help="the label column, by name or from 0")
    parser.add_argument("--preset", default="fast", choices=["fast", "accurate"])
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--batch-size", type=int, default=64)
    parser.add_argument("--export", default="serving/classifier", help="the SavedModel's folder")
    return parser.parse_args(argv)


def main(argv: list[str] | None = None) -> None:
    args = parse_arguments(argv)
    try:
        train, test = load(args)
    except (ValueError, OSError, ImportError) as error:
        sys.exit(f"error: {error}")
    counts = collections.Counter(label for _, label in train)
    numbers = {name: number for number, name in enumerate(sorted(counts))}
    print(f"{len(train)} texts to train on, {len(test)} held out, {len(numbers)} labels")
    if unseen := collections.Counter(label for _, label in test if label not in numbers):
        print(f"Held-out labels that training never saw count as errors: {dict(unseen)}")

    keras.utils.set_random_seed(0)
    dataset = (
        tf.data.Dataset.from_tensor_slices(
            ([text for text, _ in train], [numbers[label] for _, label in train])
        )
        .shuffle(len(train))
        .apply(kp.data.ragged_batch(args.batch_size))
        .apply(kp.data.prefetch_to_device())
    )
    model = kp.models.text_classifier(len(numbers), preset=args.preset)
    model.fit(dataset, epochs=args.epochs, verbose=1)

    folder = kp.export(model, args.export, labels=list(numbers))
    answers = kp.serving.load(folder)([text for text, _ in test])
    best = [labels[0] for labels in answers["labels"]]
    accuracy = sum(guess == label for guess, (_, label) in zip(best, test, strict=True)) / len(test)
    baseline = sum(label == counts.most_common(1)[0][0] for _, label in test) / len(test)
    print(f"\nHeld-out accuracy: {accuracy:.1%} (majority baseline: {baseline:.1%})")
    print(f"Exported to {folder}, which predicts:")
    for (text, label), guess, scores in zip(test[:5], best, answers["scores"], strict=False):
        start = text.decode(errors="replace")[:60]
        print(f"  {guess} ({scores[0]:.0%}; true: {label}) {start!r}")


if __name__ == "__main__":
    main()
