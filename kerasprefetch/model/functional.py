"""Recognizes functional models, and makes one without modifying the class that it came from."""

import contextlib
import functools
from typing import Any

import keras
import tensorflow as tf

from kerasprefetch._compat import training as _compat
from kerasprefetch.model.feeding import class_names


def describes_a_graph(args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    """Whether a model's arguments are `inputs` and `outputs`."""
    return len(args) >= 2 or "outputs" in kwargs


def become_functional(model: keras.Model, names: class_names.ClassNames | None) -> None:
    """Gives a model that is not yet initialized a functional subclass of its class.

    Keras would rewrite the bases of the class and of all its ancestors, after which no ordinary
    subclass of `kp.Model` could be constructed.
    """
    if not isinstance(model, keras.Function):
        cls: type = type(model)
        classes = (tuple(names), names.multi_label) if names else None
        object.__setattr__(model, "__class__", _functional_subclass(cls, classes))
        # Keras has bound the old class's `build` to the instance.
        vars(model).pop("build", None)


def has_plain_graph(model: Any) -> bool:
    """Whether `model` is a functional or sequential model that does nothing but run its graph."""
    plain = getattr(type(model), "call", None) in (
        _compat.functional_class().call,
        keras.Sequential.call,
    )
    return plain and _compat.graph_of(model) is not None


def scope_of(model: keras.Model) -> contextlib.AbstractContextManager[Any]:
    """The scope of the strategy that `model` was made under, unless one is entered already."""
    if tf.distribute.has_strategy():
        return contextlib.nullcontext()
    return model.distribute_strategy.scope()


class _WithClassNames:
    """Stores class names in a functional model's config. A subclass has them as arguments."""

    def get_config(self: Any) -> dict[str, Any]:
        config, names = super().get_config(), class_names.of(self)  # type: ignore[misc]
        if names and "layers" in config:
            config |= {"class_names": list(names), "multi_label": names.multi_label}
        return config


@functools.cache
def _functional_subclass(cls: type, classes: tuple[tuple[str, ...], bool] | None) -> type:
    namespace = {key: getattr(cls, key) for key in ("__module__", "__qualname__", "__doc__")}
    if classes:
        # `clone_model` calls the model's class with inputs and outputs alone, so the class has to
        # know the names.
        namespace["class_names"] = class_names.ClassNames(*classes)
    subclass = type(cls.__name__, (cls, _WithClassNames, _compat.functional_class()), namespace)
    package, registered, name = keras.saving.get_registered_name(cls).rpartition(">")
    if registered:
        # The subclass is saved under the original's name, and the name still loads the original.
        for each in (subclass, cls):
            keras.saving.register_keras_serializable(package, name)(each)
    return subclass
