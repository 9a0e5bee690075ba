"""Initial values for some of a table's rows, from a Keras initializer meant for all of them."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import keras
import tensorflow as tf
from keras import initializers

from kerasprefetch._embedding import blocks

# From a shape, a seed of two integers and a dtype to values.
Sampler = Callable[..., tf.Tensor]
Blocks = Callable[[slice], tf.Tensor]

# Up to this size, a table has the very values that its initializer gives for the whole shape.
_MAX_VALUES_AT_ONCE = 1 << 23


def sampler(initializer: Any, shape: Sequence[int]) -> Sampler | None:
    """Draws rows as `initializer(shape)` would, if each of its values is drawn on its own."""
    kind, random = type(initializer), tf.random
    if kind in (initializers.Zeros, initializers.Ones) or (
        kind is initializers.Constant and isinstance(initializer.value, int | float)
    ):
        return lambda shape, seed, dtype: tf.fill(shape, initializer((), dtype))
    if kind is initializers.RandomUniform:
        low, high = initializer.minval, initializer.maxval
        return functools.partial(random.stateless_uniform, minval=low, maxval=high)
    if kind in (initializers.RandomNormal, initializers.TruncatedNormal):
        plain = kind is initializers.RandomNormal
        draw = random.stateless_normal if plain else random.stateless_truncated_normal
        return functools.partial(draw, mean=initializer.mean, stddev=initializer.stddev)
    scales_variance = kind.__call__ is initializers.VarianceScaling.__call__
    if scales_variance and getattr(initializer, "input_axes", None) is None:
        fans = {"fan_in": shape[0], "fan_out": shape[1], "fan_avg": sum(shape) / 2}
        deviation = math.sqrt(initializer.scale / fans[initializer.mode])
        same = {
            "uniform": initializers.RandomUniform(-(3**0.5) * deviation, 3**0.5 * deviation, 0),
            "untruncated_normal": initializers.RandomNormal(0.0, deviation, 0),
            # Truncation at two deviations shrinks the deviation by this factor.
            "truncated_normal": initializers.TruncatedNormal(0.0, deviation / 0.87962566, 0),
        }
        return sampler(same[initializer.distribution], shape)
    return None


def seed_of(initializer: Any) -> tf.Tensor:
    """An int64 scalar that follows from the seed of `initializer`."""
    seed = keras.random.randint((), 0, 2**31 - 1, seed=getattr(initializer, "seed", 0))
    return tf.cast(seed, tf.int64)


def block_source(initializer: Any, shape: Sequence[int], dtype: str) -> Blocks | None:
    """Gives each of `blocks.spans` of a new table, unless that takes all of a large one."""
    if math.prod(shape) <= _MAX_VALUES_AT_ONCE:
        return initializer(shape, dtype=dtype).__getitem__
    if (draw := sampler(initializer, shape)) is None:
        return None
    seed = int(seed_of(initializer))
    return lambda span: draw([span.stop - span.start, shape[1]], [seed, span.start], dtype=dtype)


def in_blocks(initializer: Any) -> Callable[..., tf.Tensor]:
    """`initializer`, made to fill a large table without temporaries of the table's size."""

    def initialize(shape: Sequence[int], dtype: str) -> tf.Tensor:
        large = math.prod(shape) > _MAX_VALUES_AT_ONCE and tf.executing_eagerly()
        block = block_source(initializer, shape, dtype) if large else None
        if block is None or isinstance(initializer, initializers.Zeros):
            return initializer(shape, dtype=dtype)
        return blocks.assemble(shape, dtype, block)

    return initialize


def from_vectors(vectors: Any) -> Callable[..., tf.Tensor]:
    """An initializer that copies the array `vectors`."""

    def initialize(shape: Sequence[int], dtype: str) -> tf.Tensor:
        with tf.init_scope():
            return blocks.assemble(shape, dtype, vectors.__getitem__)

    return initialize
