"""Losses for labels that come one to a token: the mean over the real tokens of a batch."""

from typing import Any

import keras
import tensorflow as tf

from kerasprefetch import _validation
from kerasprefetch._compat import training as _compat
from kerasprefetch._ops import labels
from kerasprefetch.losses import reductions


@keras.saving.register_keras_serializable(package="kerasprefetch.losses")
class PerToken(keras.Loss):
    """Applies any Keras loss to each token, and averages over the tokens of the batch.

    Predictions are ragged, or dense with a Keras mask. Labels are ragged or sparse with the same
    row lengths, or dense and padded. `sample_weight` holds a weight for each row, or for each
    token. With dense labels and predictions and no mask, this is `loss` itself.

    A batch with no token has a loss of zero. Under `tf.distribute`, the mean is over the tokens
    of all replicas.

    Args:
        loss: A `keras.Loss`, whose `reduction` is kept, or a loss function or its name.
        name: The name in logs. By default that of `loss`.

    Example:
        >>> loss = kp.losses.PerToken("mean_absolute_error")
        >>> y_true = tf.ragged.constant([[1.0, 2.0, 3.0], [4.0]])
        >>> y_pred = tf.ragged.constant([[1.0, 2.0, 3.0], [6.0]])
        >>> float(loss(y_true, y_pred))
        0.5
    """

    def __init__(self, loss: Any, name: str | None = None) -> None:
        if not (isinstance(loss, (str, dict)) or callable(loss)):
            raise _validation.bad_argument("loss", "a Keras loss, a function or a name", loss)
        self._given = keras.losses.get(loss)
        if isinstance(self._given, PerToken):
            self._given = self._given._given
        self.loss = self._given if isinstance(self._given, keras.Loss) else _Function(self._given)
        super().__init__(name or self.loss.name, self.loss.reduction, self.loss.dtype)

    def __call__(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> Any:
        if self.reduction not in (None, "none"):
            return reductions.reduce(self._share(y_true, y_pred, sample_weight), self.reduction)
        if not labels.is_variable(y_true, y_pred):
            return self.loss(y_true, y_pred, sample_weight)
        tokens = labels.align(y_true, y_pred, sample_weight, _compat.get_mask(y_pred))
        values = self.loss(tokens.labels, tokens.predictions, tokens.weights)
        return tf.RaggedTensor.from_nested_row_splits(
            values, tokens.nested_row_splits, validate=False
        )

    def _share(self, y_true: Any, y_pred: Any, weights: Any) -> reductions.Share:
        mask = _compat.get_mask(y_pred)
        masked_tokens = mask is not None and mask.shape.rank > 1
        if masked_tokens or labels.is_variable(y_true, y_pred, weights):
            y_true, y_pred, weights, _ = labels.align(y_true, y_pred, weights, mask)
        return reductions.share_of(self.loss, y_true, y_pred, weights)

    def get_config(self) -> dict[str, Any]:
        return {"loss": keras.losses.serialize(self._given), "name": self.name}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "PerToken":
        return cls(**config)


class _Function(keras.Loss):
    def __init__(self, fn: Any) -> None:
        super().__init__(name=getattr(fn, "__name__", "loss").strip("<>"))
        self.fn = fn

    def call(self, y_true: tf.Tensor, y_pred: tf.Tensor) -> tf.Tensor:
        if y_true.shape.rank == y_pred.shape.rank - 1 and y_pred.shape[-1] == 1:
            y_true = y_true[..., None]
        return self.fn(y_true, y_pred)


class _Stock(PerToken):
    """A stock loss for each token, stored as the stock loss's own arguments."""

    def get_config(self) -> dict[str, Any]:
        return self.loss.get_config()


@keras.saving.register_keras_serializable(package="kerasprefetch.losses")
class SparseCategoricalCrossentropy(_Stock):
    """Cross-entropy for one class id a token, averaged over the real tokens. See `PerToken`.

    Args:
        from_logits: Whether the predictions are logits and not probabilities.
        ignore_class: A class id whose tokens count neither in the sum nor in the divisor.
        **kwargs: As for `keras.losses.SparseCategoricalCrossentropy`.

    Example:
        >>> tags = tf.ragged.constant([[0, 1], []])
        >>> scores = tf.ragged.constant([[[0.5, 0.5], [0.5, 0.5]], []], ragged_rank=1)
        >>> round(float(kp.losses.SparseCategoricalCrossentropy()(tags, scores)), 3)
        0.693
    """

    def __init__(
        self, from_logits: bool = False, ignore_class: int | None = None, **kwargs: Any
    ) -> None:
        stock = keras.losses.SparseCategoricalCrossentropy
        super().__init__(stock(from_logits=from_logits, ignore_class=ignore_class, **kwargs))


@keras.saving.register_keras_serializable(package="kerasprefetch.losses")
class BinaryCrossentropy(_Stock):
    """Cross-entropy for 0 or 1 labels, averaged over the real tokens. See `PerToken`.

    Args:
        from_logits: Whether the predictions are logits and not probabilities.
        label_smoothing: How far to move the labels towards 0.5, from 0 to 1.
        **kwargs: As for `keras.losses.BinaryCrossentropy`.

    Example:
        >>> keep = tf.ragged.constant([[1, 0], [1]])
        >>> logits = tf.ragged.constant([[0.0, 0.0], [0.0]])
        >>> round(float(kp.losses.BinaryCrossentropy(from_logits=True)(keep, logits)), 3)
        0.693
    """

    def __init__(
        self, from_logits: bool = False, label_smoothing: float = 0.0, **kwargs: Any
    ) -> None:
        stock = keras.losses.BinaryCrossentropy
        super().__init__(stock(from_logits=from_logits, label_smoothing=label_smoothing, **kwargs))


@keras.saving.register_keras_serializable(package="kerasprefetch.losses")
class MeanSquaredError(_Stock):
    """The squared error, averaged over the real tokens. See `PerToken`.

    Args:
        **kwargs: As for `keras.losses.MeanSquaredError`.

    Example:
        >>> y_true = tf.ragged.constant([[1.0, 2.0, 3.0], [4.0]])
        >>> y_pred = tf.ragged.constant([[1.0, 2.0, 3.0], [6.0]])
        >>> float(kp.losses.MeanSquaredError()(y_true, y_pred))
        1.0
    """

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(keras.losses.MeanSquaredError(**kwargs))
