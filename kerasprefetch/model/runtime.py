"""What a model keeps between calls of `fit`, `evaluate` and `predict`: its split and its traces."""

import functools
from typing import Any

import keras
import tensorflow as tf

from kerasprefetch._compat import training as _compat
from kerasprefetch._values import batches as batches_
from kerasprefetch._values import nests
from kerasprefetch.model import functional, loops, sources
from kerasprefetch.model.cluster import Cluster
from kerasprefetch.model.cut import Cut
from kerasprefetch.model.feed import Feed
from kerasprefetch.model.steps import Signature, Steps

_MAX_TRACES = 16


class Runtime:
    """Pairs data with the steps that fit it. `compile` starts a new one.

    Args:
        model: The model.
        make: The class of the model that follows the front, or `None` for no split.
    """

    def __init__(self, model: keras.Model, make: type[keras.Model] | None) -> None:
        self._model, self._make = model, make
        self._steps: list[Steps] = []

    @functools.cached_property
    def _cut(self) -> Cut | None:
        if self._make is None or not functional.has_plain_graph(self._model):
            return None
        # Frozen layers may be heavy, and the pipeline runs on the host.
        cut = Cut(self._model, move_frozen=False)
        return cut if cut.moves_something else None

    def open(
        self, kind: str, source: sources.Source, split: bool, class_weight: Any = None
    ) -> tuple[Feed, Steps]:
        """The feed for `source`, and the steps for it, with all variables made."""
        model = self._model
        weigh = None if class_weight is None else sources.class_weights(model, class_weight)
        split = split and isinstance(source.dataset, tf.data.Dataset) and not model.run_eagerly
        front = self._cut.preprocess if split and self._cut else None
        feed = Feed(source, Cluster(model.distribute_strategy), kind != "predict", front, weigh)
        return feed, self.steps(kind, Signature(feed.spec, front is not None, feed.votes))

    def run_once(self, kind: str, data: tuple[Any, Any, Any], class_weight: Any = None) -> Any:
        """The logs or the predictions of one step on data in memory."""
        model = self._model
        x, y, weights = sources.to_tensors(model, *data)
        if class_weight is not None:
            weights = sources.class_weights(model, class_weight)(y, weights)
        batch = keras.utils.pack_x_y_sample_weight(x, y, weights)
        signature = Signature(batches_.spec_of(batch), staged=False, votes=False)
        # The second width of a dense part opens its axis, so that the third needs no trace.
        for steps in self._steps:
            if (steps.kind, steps.signature[1:]) == (kind, signature[1:]):
                signature = signature._replace(
                    spec=batches_.widen(signature.spec, steps.signature.spec)
                )
                break
        step = self.steps(kind, signature).step
        tensors = nests.flatten(Cluster(model.distribute_strategy).shares(batch))
        if kind == "predict":
            return batches_.join(step(*tensors))
        model.reset_metrics()
        return loops.final_logs(model, step(*tensors))

    def steps(self, kind: str, signature: Signature) -> Steps:
        """The steps for batches of this signature, with all variables made."""
        for steps in self._steps:
            if (steps.kind, steps.signature) == (kind, signature):
                return steps
        model, rest = self._model, None
        if kind != "predict" and not model.compiled:
            raise ValueError("You must call `compile()` before training or evaluating.")
        if signature.staged and self._cut and self._make:
            rest = self._cut.rest(self._make)
        # Made in the step, a variable would have it traced twice.
        if not all(layer.built for layer in _compat.layers_of(model)) and rest is None:
            build(model, keras.utils.unpack_x_y_sample_weight(signature.spec)[0])
        if kind == "train" and model.optimizer is not None and not model.optimizer.built:
            with functional.scope_of(model):
                model.optimizer.build(model.trainable_variables)
        self._steps = [Steps(model, kind, signature, rest), *self._steps[: _MAX_TRACES - 1]]
        return self._steps[0]


def build(model: keras.Model, spec: Any) -> None:
    """Makes a model's variables by tracing one call, which unlike Keras's own may be ragged."""

    def call(*tensors: tf.Tensor) -> None:
        model(nests.unflatten(spec, tensors))

    spec = batches_.open_batch(spec)
    with functional.scope_of(model):
        tf.function(call, autograph=False).get_concrete_function(*nests.flatten(spec))
