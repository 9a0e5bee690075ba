"""Trains a part-of-speech tagger: CoNLL to TFRecords, to a word and character BiLSTM, to an export.

Give `--train` and `--test` files in CoNLL-U, or with a word and its tag on each line. They may be
gzipped. Without them it learns a few built-in sentences.
"""

import argparse
import gzip
import itertools
import re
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
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8-sig") as file:
        lines = [line.strip() for line in file]
    is_conllu = any(line.count("\t") == 9 for line in lines)
    sentences: list[Sentence] = [[]]
    for number, line in enumerate(lines, 1):
        cells = line.split("\t") if "\t" in line else line.split()
        if not cells:
            sentences.append([])
        elif is_conllu and not cells[0].isdigit():
            continue  # A comment, a multiword token or an empty node.
        elif len(cells) == (10 if is_conllu else 2):
            sentences[-1].append((cells[1], cells[3]) if is_conllu else (cells[0], cells[1]))
        else:
            raise ValueError(f"{path}, line {number}: expected CoNLL-U, or a word and a tag")
    return [sentence for sentence in sentences if sentence]


def shape_of(word: str) -> str:
    """The extra feature column: "McCoy-2" has the shape "XxXx-d"."""
    kinds = ("X" if c.isupper() else "x" if c.isalpha() else re.sub(r"\d", "d", c) for c in word)
    return "".join(kind for kind, _ in itertools.groupby(kinds))


def features(words: list[list[str]]) -> dict[str, tf.RaggedTensor]:
    shapes = [[shape_of(word) for word in row] for row in words]
    return {"words": kp.data.from_lists(words), "shapes": kp.data.from_lists(shapes)}


def batches(sentences: list[Sentence], tags: list[str], folder: Path) -> tf.data.Dataset:
    """Writes the sentences as TFRecords, and reads them shuffled, in batches of like length."""
    columns = features([[word for word, _ in row] for row in sentences])
    columns["tags"] = kp.data.from_lists([[tags.index(tag) for _, tag in row] for row in sentences])
    kp.data.write_tfrecords(tf.data.Dataset.from_tensor_slices(columns), folder)
    return (
        kp.data.read_tfrecords(folder, batch_size=1024, shuffle_buffer=20_000, seed=0)
        .apply(kp.data.bucket_by_length(32, batched=True, seed=0))
        .map(lambda x: ({"words": x["words"], "shapes": x["shapes"]}, x["tags"]))
    )


def bilstm(units: int, **options: bool) -> keras.Layer:
    return kp.layers.Padded(keras.layers.Bidirectional(keras.layers.LSTM(units, **options)))


def build_model(num_tags: int) -> kp.Model:
    layers = kp.layers
    words = keras.Input((None,), dtype="string", ragged=True, name="words")
    shapes = keras.Input((None,), dtype="string", ragged=True, name="shapes")

    # Both of these are [sentences, (words), (ids)].
    lower_case = layers.Tokenize(punctuation="keep")(words)
    word_ids = layers.NGramHashing(2**18, widths=(1,), char_widths=(4,))(lower_case)
    characters = layers.Tokenize(lowercase=False, characters=True)(words)
    character_ids = layers.RaggedHashing(1024)(layers.Truncate(10, "tail")(characters))

    x = layers.RaggedConcat(axis=-1)(
        [
            layers.EmbeddingBag(2**18, 64, "sqrtn", "zeros")(word_ids),
            bilstm(32)(layers.RaggedEmbedding(1024, 24)(character_ids)),
            layers.RaggedEmbedding(1024, 16)(layers.RaggedHashing(1024)(shapes)),
        ]
    )
    x = bilstm(96, return_sequences=True)(layers.MapValues(keras.layers.Dropout(0.4))(x))
    head = keras.Sequential([keras.layers.Dropout(0.2), keras.layers.Dense(num_tags)])
    return kp.Model({"words": words, "shapes": shapes}, layers.MapValues(head)(x))


def main(arguments: list[str] | None = None) -> tuple[kp.Model, float]:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--train", type=Path)
    parser.add_argument("--test", type=Path, help="by default, the training sentences")
    parser.add_argument("--epochs", type=int, default=4)
    parser.add_argument("--export", type=Path, help="a folder for the SavedModel")
    options = parser.parse_args(arguments)
    train = read_conll(options.train) if options.train else BUILT_IN * 200
    test = read_conll(options.test) if options.test else train
    tags = sorted({tag for sentence in train + test for _, tag in sentence})

    keras.utils.set_random_seed(0)
    model = build_model(len(tags))
    rate = keras.optimizers.schedules.CosineDecay(0.01, options.epochs * (len(train) // 32 + 1))
    model.compile(
        kp.optimizers.LazyAdam(rate),
        kp.losses.SparseCategoricalCrossentropy(from_logits=True),
        metrics=["accuracy"],
    )
    with tempfile.TemporaryDirectory() as scratch:
        model.fit(batches(train, tags, Path(scratch, "train")), epochs=options.epochs, verbose=2)
        _, accuracy = model.evaluate(batches(test, tags, Path(scratch, "test")), verbose=0)
        print(f"accuracy: {accuracy:.2%}")

        path = kp.export(model, options.export or Path(scratch, "tagger"), labels=tags, top_k=1)
        print(kp.serving.load(path)(features([["The", "newt", "swims", "."]]))["labels"])
    return model, accuracy


if __name__ == "__main__":
    main()
