"""Hashed words into an LSTM, as in TensorFlow's guide to ragged tensors, for Keras 3.

By default it learns to tell questions from statements. `--data` takes a CSV, TSV, JSON Lines or
Parquet file with a column of texts and a column of labels.
"""

import argparse

import keras
import numpy as np

import kerasprefetch as kp

BUILT_IN = {
    "Where does a newt sleep in winter?": "question",
    "It sleeps under a log.": "statement",
    "Can it swim?": "question",
    "Pause.": "statement",
    "Who counted all the newts in the pond behind the mill?": "question",
    "Nobody has counted them.": "statement",
}


def read(path: str, columns: list[str]) -> tuple[np.ndarray, np.ndarray]:
    batches = list(kp.data.read_table(path, columns, batch_size=4096).as_numpy_iterator())
    texts, labels = (np.concatenate([batch[name] for batch in batches]) for name in columns)
    return texts, labels


def build_model(num_classes: int, num_bins: int = 2**14) -> kp.Model:
    text = keras.Input((), dtype="string", name="text")
    ids = kp.layers.RaggedHashing(num_bins)(kp.layers.Tokenize()(text))
    x = kp.layers.Padded(keras.layers.LSTM(64))(kp.layers.RaggedEmbedding(num_bins, 32)(ids))
    model = kp.Model(text, keras.layers.Dense(num_classes, "softmax")(x))
    model.compile(kp.optimizers.LazyAdam(0.01), "sparse_categorical_crossentropy", metrics=["acc"])
    return model


def main(arguments: list[str] | None = None) -> tuple[kp.Model, float]:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", help="a table; a random tenth of it is held out")
    parser.add_argument("--columns", nargs=2, default=["text", "label"], metavar=("TEXT", "LABEL"))
    parser.add_argument("--epochs", type=int, default=5)
    options = parser.parse_args(arguments)
    if options.data:
        texts, labels = read(options.data, options.columns)
    else:
        texts, labels = np.array([*BUILT_IN] * 20, object), np.array([*BUILT_IN.values()] * 20)
    names, classes = np.unique(labels, return_inverse=True)

    keras.utils.set_random_seed(0)
    order = np.random.permutation(len(texts))
    model = build_model(len(names))
    history = model.fit(
        texts[order], classes[order], epochs=options.epochs, validation_split=0.1, verbose=2
    )
    accuracy = history.history["val_acc"][-1]
    print(f"accuracy: {accuracy:.1%}")
    return model, accuracy


if __name__ == "__main__":
    main()
