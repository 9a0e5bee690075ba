"""Trains a tagger on a CoNLL file, exports it, and serves a sentence.

Give `--train` and `--test` files in CoNLL-U, or with a word first and its tag last on each line.
They may be gzipped. Without them it learns a few built-in sentences. With BIO or BIOES tags the
export finds entities in raw text; with others, such as parts of speech, it tags lists of words.
"""

import argparse
import tempfile
from pathlib import Path

import keras
import tensorflow as tf

import kerasprefetch as kp

Sentence = list[tuple[str, str]]

BUILT_IN = [
    [("The", "DET"), ("newt", "NOUN"), ("swims", "VERB"), (".", "PUNCT")],
    [("Ada", "PROPN"), ("saw", "VERB"), ("2", "NUM"), ("green", "ADJ"), ("newts", "NOUN")],
    [("A", "DET"), ("saw", "NOUN"), ("cuts", "VERB")],
    [("Pause", "VERB"), ("!", "PUNCT")],
]


def read_conll(path: Path) -> list[Sentence]:
    """The words and tags of each sentence."""
    rows = kp.data.read_conll(path, ["words", "tags"]).as_numpy_iterator()
    return [
        [(word.decode(), tag.decode()) for word, tag in zip(row["words"], row["tags"], strict=True)]
        for row in rows
    ]


def batches(sentences: list[Sentence]) -> tf.data.Dataset:
    """Shuffled batches of `(words, tags)`, in which the sentences have similar lengths."""
    words = kp.data.from_lists([[word for word, _ in row] for row in sentences])
    tags = kp.data.from_lists([[tag for _, tag in row] for row in sentences])
    rows = tf.data.Dataset.from_tensor_slices((words, tags)).shuffle(len(sentences), seed=0)
    return rows.apply(kp.data.bucket_by_length(32, seed=0))


def main(arguments: list[str] | None = None) -> tuple[kp.Model, float]:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--train", type=Path)
    parser.add_argument("--test", type=Path, help="by default, the training sentences")
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--export", type=Path, help="a folder for the SavedModel")
    parser.add_argument("--text", default="The newt swims .", help="a sentence to serve")
    options = parser.parse_args(arguments)
    train = read_conll(options.train) if options.train else BUILT_IN * 50
    test = read_conll(options.test) if options.test else train
    tags = sorted({tag for sentence in train + test for _, tag in sentence})

    keras.utils.set_random_seed(0)
    model = kp.models.tagger(tags)
    model.fit(batches(train), epochs=options.epochs, verbose=2)
    logs = model.evaluate(batches(test), verbose=0, return_dict=True)
    measure = "span_f1" if "span_f1" in logs else "accuracy"
    print(f"{measure}: {logs[measure]:.2%}")

    with tempfile.TemporaryDirectory() as scratch:
        folder = options.export or Path(scratch, "tagger")
        if measure == "span_f1":
            path = kp.export(kp.models.entity_extractor(model), folder)
            print(kp.serving.load(path)([options.text]))
        else:
            path = kp.export(model, folder, labels=tags, top_k=1)
            print(kp.serving.load(path)({"words": [options.text.split()]})["labels"])
    return model, logs[measure]


if __name__ == "__main__":
    main()
