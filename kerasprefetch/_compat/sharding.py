"""The private TensorFlow and Keras names behind tables that are sharded over replicas."""

import contextlib
from collections.abc import Iterator

import keras
import tensorflow as tf

from kerasprefetch._compat.lookup import private


@contextlib.contextmanager
def no_broadcast(strategy: tf.distribute.Strategy) -> Iterator[None]:
    """Has each replica run the initializer of a new variable, and not copy the first replica's."""
    name = "_get_variable_creator_initial_value"
    private(strategy.extended, name)
    vars(strategy.extended)[name] = lambda initial_value, **_: initial_value
    try:
        yield
    finally:
        del vars(strategy.extended)[name]


def variables_of(optimizer: keras.Optimizer) -> list[keras.Variable]:
    """The variables that `optimizer` was built for."""
    return private(optimizer, "_trainable_variables")


@contextlib.contextmanager
def already_clipped(optimizer: keras.Optimizer) -> Iterator[None]:
    """Keeps `optimizer` from clipping its gradients."""
    private(optimizer, "_clip_gradients")
    vars(optimizer)["_clip_gradients"] = list
    try:
        yield
    finally:
        # Replicas take turns, and all have passed the clipping before the first gets here.
        vars(optimizer).pop("_clip_gradients", None)
