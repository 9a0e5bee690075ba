"""Embeds queries as the mean of their hashed words and bigrams, as in TensorFlow's ragged guide."""

import keras
import tensorflow as tf

import kerasprefetch as kp

QUERIES = [["Who", "is", "Dan", "Smith"], ["Pause"], ["Will", "it", "rain", "later", "today"]]


def build_model(num_bins: int = 1024, width: int = 4) -> keras.Model:
    words = keras.Input((None,), dtype="string", ragged=True, name="words")
    features = kp.layers.RaggedConcat()([words, kp.layers.Bigrams()(words)])
    ids = kp.layers.RaggedHashing(num_bins)(features)
    return kp.Model(words, kp.layers.EmbeddingBag(num_bins, width, combiner="mean")(ids))


def main() -> None:
    vectors = build_model()(kp.data.from_lists(QUERIES))
    for query, vector in zip(QUERIES, vectors.numpy(), strict=True):
        print(f"{' '.join(query):26}{vector.round(4)}")

    split = kp.layers.Tokenize(lowercase=False, punctuation="keep")
    words = split(tf.constant(["A newt?", "Well, I got better."]))
    print(kp.layers.RaggedHashing(1000)(words).to_list())


if __name__ == "__main__":
    main()
