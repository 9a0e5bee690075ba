"""Part-of-speech tagging on UD English EWT beside stock Keras, and the example tagger's accuracy.

    python -m benchmarks.tagging --data-dir DIR [--only speed accuracy]

DIR holds `ud_en_ewt/train.conllu.gz`, `dev.conllu.gz` and `test.conllu.gz`.
"""

import argparse
import time
from pathlib import Path

import keras
import tensorflow as tf

import kerasprefetch as kp
from examples import tag_tokens

NUM_BINS, WIDTH, UNITS, BATCH_SIZE = 2**18, 64, 64, 32


def bilstm():
    return keras.layers.Bidirectional(keras.layers.LSTM(UNITS, return_sequences=True))


def ragged_tagger(num_tags):
    words = keras.Input((None,), dtype="string", ragged=True)
    x = kp.layers.RaggedEmbedding(NUM_BINS, WIDTH, "zeros")(
        kp.layers.RaggedHashing(NUM_BINS)(words)
    )
    x = kp.layers.MapValues(keras.layers.Dense(num_tags))(kp.layers.Padded(bilstm())(x))
    model = kp.Model(words, x)
    loss = kp.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(kp.optimizers.RowwiseAdagrad(0.1), loss, metrics=["accuracy"])
    return model


def stock_tagger(num_tags, optimizer):
    model = keras.Sequential(
        [
            keras.Input((None,), dtype="int64"),
            keras.layers.Embedding(NUM_BINS, WIDTH, mask_zero=True),
            bilstm(),
            keras.layers.Dense(num_tags),
        ]
    )
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(optimizer, loss, metrics=["accuracy"], jit_compile=False)
    return model


def padded(words, tags):
    return (tf.strings.to_hash_bucket_fast(words, NUM_BINS - 1) + 1).to_tensor(), tags.to_tensor()


class Clock(keras.callbacks.Callback):
    """Times an epoch apart from its first steps, in which Keras traces the model more than once."""

    WARM_UP = 5

    def on_train_batch_end(self, batch, logs=None):
        if batch == self.WARM_UP - 1:
            self.start = time.perf_counter()
        self.steps = batch + 1 - self.WARM_UP

    def on_epoch_end(self, epoch, logs=None):
        self.step_time = (time.perf_counter() - self.start) / self.steps


def speed(splits, held_out, stock_batches):
    tags = sorted({tag for sentence in splits["train"] for _, tag in sentence})

    def rows(sentences):
        words = kp.data.from_lists([[word for word, _ in row] for row in sentences])
        labels = kp.data.from_lists([[tags.index(tag) for _, tag in row] for row in sentences])
        return tf.data.Dataset.from_tensor_slices((words, labels))

    train = rows(splits["train"]).shuffle(len(splits["train"]), seed=0)
    plain = train.apply(kp.data.ragged_batch(BATCH_SIZE))
    bucketed = train.apply(kp.data.bucket_by_length(BATCH_SIZE, seed=0))
    test = rows(splits[held_out]).apply(kp.data.ragged_batch(256))
    runs = {
        "stock, Adam": (lambda: stock_tagger(len(tags), "adam"), plain),
        "stock, SGD": (lambda: stock_tagger(len(tags), "sgd"), plain),
        "stock, SGD, bucketed": (lambda: stock_tagger(len(tags), "sgd"), bucketed),
        "kerasprefetch": (lambda: ragged_tagger(len(tags)), plain),
        "kerasprefetch, bucketed": (lambda: ragged_tagger(len(tags)), bucketed),
    }
    print(f"An epoch of {len(plain)} batches, tracing apart; stock Keras from {stock_batches}")
    seconds = {}
    for name, (make, batches) in runs.items():
        keras.utils.set_random_seed(0)
        model, clock, is_stock = make(), Clock(), name.startswith("stock")
        batches = batches.take(stock_batches + Clock.WARM_UP).map(padded) if is_stock else batches
        model.fit(batches.prefetch(2), shuffle=False, verbose=0, callbacks=[clock])
        seconds[name] = clock.step_time * len(plain)
        line = (
            f"  {name:<26}{seconds[name]:>7.1f} s {seconds['stock, Adam'] / seconds[name]:>6.1f}x"
        )
        if not is_stock:
            line += f"  {model.evaluate(test, verbose=0)[1]:.2%} on {held_out}"
        print(line, flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir", type=Path, required=True)
    parser.add_argument("--only", nargs="+", choices=["speed", "accuracy"])
    parser.add_argument("--split", choices=["dev", "test"], default="test", help="tune on dev")
    parser.add_argument(
        "--stock-batches", type=int, default=40, help="how many to time stock Keras on; 392 is all"
    )
    options = parser.parse_args()
    names = ("train", options.split)
    paths = {name: options.data_dir / "ud_en_ewt" / f"{name}.conllu.gz" for name in names}
    if not options.only or "speed" in options.only:
        splits = {name: tag_tokens.read_conll(path) for name, path in paths.items()}
        speed(splits, options.split, options.stock_batches)
    if not options.only or "accuracy" in options.only:
        print(f"The word and character tagger, on {options.split}")
        tag_tokens.main(["--train", str(paths["train"]), "--test", str(paths[options.split])])


if __name__ == "__main__":
    main()
