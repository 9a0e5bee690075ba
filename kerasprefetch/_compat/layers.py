"""The private Keras names behind our layers."""

import contextlib
import functools
import importlib
import inspect
from collections.abc import Iterator
from typing import Any

import keras

from kerasprefetch._compat.training import functional_class

_OPERATION_MODULES = ("ops.numpy", "ops.nn", "ops.core", "ops.math", "activations.activations")


def constructor_arguments(layer: keras.Layer) -> dict[str, Any] | None:
    """What `layer` was made with, or `None` unless all of it is plain numbers and strings."""
    recorded = layer._auto_config
    return None if recorded is None else dict(recorded.config)


@contextlib.contextmanager
def discarding_losses(layer: keras.Layer) -> Iterator[None]:
    """Drops the losses that `layer` itself adds inside the block."""
    count = len(layer._losses)
    yield
    del layer._losses[count:]


@functools.cache
def operation_types(names: str) -> tuple[type, ...]:
    """The classes behind `keras.ops` functions, for those of the `names` that this Keras has."""
    modules = [importlib.import_module(f"keras.src.{name}") for name in _OPERATION_MODULES]
    return tuple(vars(m)[name] for m in modules for name in names.split() if name in vars(m))


def model_overrides_training() -> bool:
    """Whether a functional model replaces the `training` argument that its nodes recorded."""
    return hasattr(inspect.getmodule(functional_class()), "operation_fn")
