"""Ready-made models, composed from the public layers alone."""

import keras

from kerasprefetch import _validation, layers, optimizers
from kerasprefetch.model import Model

__all__ = ["text_classifier"]


def text_classifier(
    num_classes: int, *, preset: str = "fast", multi_label: bool = False, width: int = 16
) -> Model:
    """A compiled model from raw text to probabilities."""
    num_classes = _validation.integer("num_classes", num_classes)
    text = keras.Input((), dtype="string", name="text")
    ids = layers.NGramHashing(2**21)(layers.Tokenize()(text))
    pooled = layers.EmbeddingBag(2**21, width, "sqrtn", "zeros")(ids)
    scores = keras.layers.Dense(num_classes, "sigmoid" if multi_label else "softmax")(pooled)
    model = Model(text, scores, name="text_classifier")
    loss = "binary_crossentropy" if multi_label else "sparse_categorical_crossentropy"
    model.compile(optimizers.RowwiseAdagrad(0.07), loss, metrics=["accuracy"])
    return model
