"""A model's step, traced once for all batch sizes, and run on each replica."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from kerasprefetch._compat import training as _compat
from kerasprefetch._ops import replicas
from kerasprefetch._values import nests
from kerasprefetch.model.cluster import Cluster
from kerasprefetch.model.feed import Feed, fetch


class Staged:
    """An `x` that has been through the front of a model, and the model of the rest."""

    def __init__(self, values: Any, rest: keras.Model) -> None:
        self.values, self.rest = values, rest


class Signature(NamedTuple):
    """All that a trace depends on, besides the model."""

    spec: Any
    staged: bool
    votes: bool


class Steps:
    """Runs `train_step`, `test_step` or `predict_step` on the batches of feeds.

    Args:
        model: The model.
        kind: "train", "test" or "predict".
        signature: What the feeds yield.
        rest: The model to call if they have applied a front.
    """

    def __init__(
        self, model: keras.Model, kind: str, signature: Signature, rest: keras.Model | None
    ) -> None:
        self.kind, self.signature = kind, signature
        self._model, self._rest = model, rest
        self._cluster = Cluster(model.distribute_strategy)

    def run(self, feed: Feed, limit: int, begin: Callable[[], None]) -> tuple[int, Any]:
        """Calls `begin`, runs up to `limit` steps, and gives their number and the last result."""
        in_graph = not (self._model.run_eagerly or feed.distributed or self.kind == "predict")
        if in_graph and (self._model.steps_per_execution > 1 or feed.votes):
            begin()
            return self._run_in_graph(feed, limit)
        result = None
        for done in range(limit):
            tensors = feed.next()
            if tensors is None:
                return done, result
            if not done:
                begin()
            result = self.step(*tensors)
        return limit, result

    def _run_in_graph(self, feed: Feed, limit: int) -> tuple[int, Any]:
        # Within one call a collective cannot change its shape, as slices do. Workers exchange them
        # in collectives, and so does Keras for a custom step.
        custom = not self._model.train_step.__module__.startswith("kerasprefetch.")
        at_once = 1 if feed.votes or (custom and self._cluster.num_replicas > 1) else limit
        done, result = 0, None
        while done < limit:
            count, logs = self._loop(feed.iterator, tf.constant(at_once))
            if ran := int(count):
                done, result = done + ran, logs
            if ran < at_once:
                break
        return done, result

    @functools.cached_property
    def step(self) -> Callable[..., Any]:
        """A function from the tensors of one step to its logs, or each replica's predictions."""
        if self._model.run_eagerly:
            return self._on_all_replicas
        step = tf.function(
            self._on_all_replicas, autograph=False, jit_compile=self._model.jit_compile or None
        )
        return _compat.flat_caller(step.get_concrete_function(*nests.flatten(self._share_specs)))

    @property
    def _share_specs(self) -> list[Any]:
        return [self.signature.spec] * self._cluster.num_local

    def _on_all_replicas(self, *tensors: tf.Tensor) -> Any:
        shares, strategy = nests.unflatten(self._share_specs, tensors), self._cluster.strategy
        if self._cluster.num_replicas == 1:
            results = [strategy.run(lambda: self._on_one_replica(shares[0]))]
        else:
            index = strategy.experimental_distribute_values_from_function(
                lambda context: context.replica_id_in_sync_group % len(shares)
            )
            results = strategy.run(lambda i: self._on_one_replica(shares[i]), args=(index,))
            results = strategy.experimental_local_results(results)
        return list(results) if self.kind == "predict" else results[0]

    def _on_one_replica(self, data: Any) -> Any:
        if self._rest is not None:
            x, *others = data if type(data) is tuple else (data,)
            data = (Staged(x, self._rest), *others)
        result = getattr(self._model, f"{self.kind}_step")(data)
        if self.kind == "predict" or self._cluster.num_replicas == 1:
            return result
        # Callbacks must decide alike on every worker.
        sums = replicas.add([tf.cast(value, tf.float32) for value in tf.nest.flatten(result)])
        return tf.nest.pack_sequence_as(result, [total / replicas.count() for total in sums])

    @functools.cached_property
    def _loop(self) -> Callable[..., Any]:
        return tf.function(self._many, autograph=False)

    def _many(self, iterator: Any, limit: tf.Tensor) -> tuple[tf.Tensor, Any]:
        # Collectives cannot be traced ahead and then called in a loop. So the logs are known only
        # once the loop has been traced, and it carries them in a box.
        traced: list[Any] = []

        def boxed_step(tensors: Any) -> tf.Tensor:
            step = self.step if self._model.jit_compile else self._on_all_replicas
            traced.append(tf.nest.map_structure(tf.convert_to_tensor, step(*tensors)))
            # A box cannot be empty.
            return tf.raw_ops.OptionalFromValue(components=[limit, *tf.nest.flatten(traced[-1])])

        def body(done: tf.Tensor, _: tf.Tensor, box: tf.Tensor) -> Any:
            more, tensors = fetch(
                iterator, self.signature.spec, self._cluster, self.signature.votes
            )
            box = tf.cond(more, lambda: boxed_step(tensors()), lambda: box)
            return done + tf.cast(more, tf.int32), more, box

        done, _, box = tf.while_loop(
            lambda done, more, _: more & (done < limit),
            body,
            (0, True, tf.raw_ops.OptionalNone()),
            parallel_iterations=1,
        )
        parts = [limit, *tf.nest.flatten(traced[-1])]
        types, shapes = [part.dtype for part in parts], [part.shape for part in parts]
        _, *logs = tf.cond(
            done > 0,
            lambda: tf.raw_ops.OptionalGetValue(
                optional=box, output_types=types, output_shapes=shapes
            ),
            lambda: [tf.zeros([], dtype) for dtype in types],
        )
        return done, tf.nest.pack_sequence_as(traced[-1], logs)
