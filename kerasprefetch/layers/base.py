"""What every layer shares: checks that name the layer, and the config."""

from collections.abc import Collection, Sequence
from typing import Any

import keras
import tensorflow as tf

from kerasprefetch import _validation

Shape = tuple[int | None, ...]

register = keras.saving.register_keras_serializable(package="kerasprefetch")


class RaggedLayer(keras.layers.Layer):
    """Base of the layers that take ragged, sparse and masked dense input.

    Attributes:
        stageable: Whether the layer is a fixed function of its input, which `split_model` may
            move into the input pipeline.
        arguments: The attributes that go into the config, named as in `__init__`.
    """

    stageable = False
    arguments: tuple[str, ...] = ()

    def __init__(self, **kwargs: Any) -> None:
        # Sums are taken in float32, so a cast on the way in would only lose digits.
        kwargs.setdefault("autocast", False)
        super().__init__(**kwargs)
        self.supports_jit = False
        self.supports_masking = True

    def compute_mask(self, inputs: Any, previous_mask: Any) -> Any:
        """A ragged result has no padding to mask."""
        return None

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), **{name: getattr(self, name) for name in self.arguments}}

    @property
    def title(self) -> str:
        """How an error names this layer."""
        return f"{type(self).__name__} `{self.name}`"

    def check(self, x: Any, what: str, kinds: Collection[str] = (), min_rank: int = 0) -> None:
        """Refuses `x` unless its dtype is of one of `kinds` and it has `min_rank` axes or more.

        The kinds are `"string"`, `"int"` and `"float"`.
        """
        if not hasattr(x, "dtype"):
            raise TypeError(f"{self.title} takes one tensor of {what}. Received: {type(x)}")
        dtype = tf.as_dtype(x.dtype)
        if kinds and kind_of(dtype) not in kinds:
            raise ValueError(
                f"{self.title} takes {what}. Received: dtype={dtype.name}. In a model, declare "
                "the dtype with `keras.Input(..., dtype=...)`, whose default is float32."
            )
        rank = tf.TensorShape(x.shape).rank
        if rank is None or rank < min_rank:
            raise ValueError(
                f"{self.title} takes {what} of rank {min_rank} or more, the batch axis included. "
                f"Received: shape={x.shape}"
            )


class Preprocessing(RaggedLayer):
    """Base of the layers that turn text into ids, and have no weights."""

    stageable = True

    def __init__(self, **kwargs: Any) -> None:
        # A Sequential without an Input gives its input the dtype of its first layer.
        kwargs.setdefault("dtype", "string")
        super().__init__(**kwargs)


def kind_of(dtype: Any) -> str:
    """`"int"`, `"float"`, or the name of any other dtype."""
    dtype = tf.as_dtype(dtype)
    return "int" if dtype.is_integer else "float" if dtype.is_floating else dtype.name


def symbolic(shape: Sequence[int | None], dtype: Any) -> keras.KerasTensor:
    """A symbolic result, ragged if an axis after the batch has no fixed size."""
    return keras.KerasTensor(tuple(shape), tf.as_dtype(dtype).name, ragged=None in shape[1:])


def unpadded_shape(x: keras.KerasTensor, mask: Any = None, *, features: bool = False) -> Shape:
    """The shape of `rows.unpad(x, mask, features=features)`."""
    rank = 1 if mask is None else len(mask.shape)
    if x.sparse:
        rank = len(x.shape) - (features and len(x.shape) > 2)
    return (*x.shape[:1], *[None] * (rank - 1), *x.shape[rank:])


def sequence_shape(x: keras.KerasTensor, mask: Any = None) -> Shape:
    """The shape of `rows.sequences(x, mask)`, whose last `None` is the axis of the sequences."""
    shape = unpadded_shape(x, mask, features=True)
    axis = max(1, len(shape) - 2)
    return shape if None in shape[1:] else (*shape[:axis], None, *shape[axis + 1 :])


def format_version(name: str, value: Any, newest: int) -> int:
    """`value`, if this release has that version of a stored format."""
    if _validation.integer(name, value) > newest:
        expected = f"at most {newest}; a later one needs a newer kerasprefetch"
        raise _validation.bad_argument(name, expected, value)
    return int(value)


def widths_argument(name: str, value: Any, *, allow_empty: bool = False) -> tuple[int, ...]:
    """N-gram widths as a tuple. One integer stands for itself."""
    widths = tuple(value) if isinstance(value, list | tuple | range) else (value,)
    valid = all(type(width) is int and 1 <= width <= 64 for width in widths)
    if not valid or len(set(widths)) < len(widths) or not (widths or allow_empty):
        raise _validation.bad_argument(name, "distinct integers from 1 to 64", value)
    return widths


def text_argument(name: str, value: Any) -> str:
    if not isinstance(value, str):
        raise _validation.bad_argument(name, "a string", value)
    return value
