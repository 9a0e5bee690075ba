"""A ready-made text classifier."""

import math
from collections.abc import Sequence, Sized
from typing import Any

import keras
import tensorflow as tf

from kerasprefetch import _validation, layers, optimizers
from kerasprefetch.losses import stock
from kerasprefetch.model import Model

_register = keras.saving.register_keras_serializable(package="kerasprefetch.models")
_GAIN = 8.0


def text_classifier(
    num_classes: int | Sequence[str],
    *,
    preset: str = "fast",
    multi_label: bool = False,
    width: int | None = None,
) -> Model:
    """A compiled model from raw text (input `text`) to probabilities, `[batch, num_classes]`.

    It needs no vocabulary and no `adapt`: call `fit` on shuffled batches of texts and labels.

    Args:
        num_classes: How many classes there are, or a list of their names. With names, labels and
            `class_weight` use them, and the names are saved and exported with the model.
        preset: `"fast"` pools words and bigrams. One epoch at batch 256 is enough for tens of
            thousands of long texts; give short texts five at batch 64. `"accurate"` adds
            character n-grams and dropout, and is meant for five epochs at batch 64. It trains
            with a margin, so its probabilities rank well but are too confident.
        multi_label: Whether a text can have several classes. A label is then a list of names, or
            a vector of 0 and 1. The odds are then about three times too high, on purpose: a
            threshold of 0.5 comes close to the best F1.
        width: The width of the tables, which by default grows with `num_classes`.

    >>> model = kp.models.text_classifier(["bad", "good"])
    >>> history = model.fit(["a fine film", "a dull film"], ["good", "bad"], epochs=3, verbose=0)
    >>> model.predict(["fine", "dull"], verbose=0).argmax(axis=1).tolist()
    [1, 0]
    """
    names: Any = None
    if isinstance(num_classes, Sized) and not isinstance(num_classes, str):
        names, num_classes = num_classes, len(num_classes)
    num_classes = _validation.integer("num_classes", num_classes, minimum=1 if multi_label else 2)
    _validation.one_of("preset", preset, ("fast", "accurate"))
    width = _validation.optional_integer("width", width)

    text = keras.Input((), dtype="string", name="text")
    tokens = layers.Tokenize(split_unspaced=True)(text)
    if preset == "fast":
        features = _fast(tokens, width or (16 if num_classes <= 8 else 64))
        kernel = "glorot_uniform"
    else:
        features = _accurate(tokens, width or min(num_classes, 256))
        # The model starts as a linear one, one column per class, and then learns how classes
        # relate. The features are scaled down by this gain, so the kernel learns that much slower.
        square = features.shape[-1] == num_classes
        kernel = (keras.initializers.Identity if square else keras.initializers.Orthogonal)(_GAIN)
    # With many labels each is rare. Without this bias, learning that takes the first epoch.
    bias = keras.initializers.Constant(-math.log(num_classes) if multi_label else 0)
    head = keras.layers.Dense(
        num_classes,
        "sigmoid" if multi_label else "softmax",
        kernel_initializer=kernel,
        bias_initializer=bias,
        name="probabilities",
        dtype="float32",
    )
    classes = {} if names is None else {"class_names": names, "multi_label": multi_label}
    model = Model(text, head(features), name="text_classifier", **classes)

    if multi_label:
        # Most labels of a text are easy zeros, and rare n-grams would memorize the rest. A start
        # above zero for the accumulators slows them. Squared gradients fall as 1 / num_classes**3.
        rate, start = (0.07 if preset == "fast" else 0.15), 4e-3 / num_classes**3
        optimizer = optimizers.RowwiseAdagrad(rate, initial_accumulator_value=start)
        f1 = keras.metrics.F1Score("micro", 0.5, name="micro_f1")
        model.compile(optimizer, recall_crossentropy, metrics=[f1])
    elif preset == "fast":
        loss = "sparse_categorical_crossentropy"
        model.compile(optimizers.RowwiseAdagrad(0.07), loss, metrics=["accuracy"])
    else:
        model.compile(optimizers.RowwiseAdagrad(0.15), margin_crossentropy, metrics=["accuracy"])
    return model


def _fast(tokens: Any, width: int) -> Any:
    num_bins = min(2**21, 2**25 // width)
    ids = layers.NGramHashing(num_bins, widths=(1, 2))(tokens)
    return layers.EmbeddingBag(num_bins, width, "sqrtn", "zeros")(ids)


def _accurate(tokens: Any, width: int) -> Any:
    def bag(num_bins: int, combiner: str, dropout: float, **ngrams: Any) -> Any:
        ids = layers.NGramHashing(num_bins, distinct=True, **ngrams)(tokens)
        return layers.EmbeddingBag(num_bins, width, combiner, "zeros", dropout=dropout)(ids)

    words = bag(min(2**22, 2**26 // width), "sqrtn", 0.2, widths=(1, 2), mark_ends=True)
    # A mean counts less than "sqrtn" as a text grows: sub-words help short texts, not long ones.
    subwords = bag(min(2**20, 2**24 // width), "mean", 0.6, widths=(), char_widths=(3, 4, 5))
    return (words + 5.0 * subwords) / _GAIN


@_register
def margin_crossentropy(y_true: tf.Tensor, y_pred: tf.Tensor) -> tf.Tensor:
    """Cross-entropy that, like an SVM, stays high until the true class leads by a margin."""
    _refuse_names(y_true)
    if isinstance(y_true, tf.RaggedTensor) or y_true.shape[1:].num_elements() not in (None, 1):
        raise ValueError(
            "A label must be the number of a class. For several classes per text, pass "
            f"`multi_label=True`. Received: labels of shape {y_true.shape}"
        )
    labels = tf.reshape(tf.cast(y_true, tf.int64), [-1])
    logits = tf.math.log(y_pred + 1e-30) - 4.0 * tf.one_hot(labels, y_pred.shape[-1])
    values = tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits)
    return stock.require_classes(labels, y_pred.shape[-1], values)


@_register
def recall_crossentropy(y_true: tf.Tensor, y_pred: tf.Tensor) -> tf.Tensor:
    """Cross-entropy in which a true label counts three times, which makes 0.5 a good threshold."""
    _refuse_names(y_true)
    if isinstance(y_true, tf.RaggedTensor) or not y_true.shape.is_compatible_with(y_pred.shape):
        raise ValueError(
            f"A label must be a vector of {y_pred.shape[-1]} zeros and ones, which "
            '`keras.layers.CategoryEncoding(num_classes, "multi_hot")` makes of lists of classes. '
            f"Received: labels of shape {y_true.shape}"
        )
    each = keras.ops.binary_crossentropy(tf.cast(y_true, y_pred.dtype), y_pred)
    return tf.reduce_mean(each * (1 + 2 * tf.cast(y_true, each.dtype)), axis=-1)


def _refuse_names(labels: tf.Tensor) -> None:
    if labels.dtype == tf.string:
        raise ValueError(
            "Labels must be numbers, unless `text_classifier` is given the names of the classes. "
            "`keras.layers.StringLookup` maps names to numbers. Received: labels of dtype string"
        )
