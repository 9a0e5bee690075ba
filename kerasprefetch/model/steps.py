"""A model's step, traced once for all batch sizes, and run on each replica."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from kerasprefetch import specs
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
            done, result = self._loop(feed.iterator, tf.constant(limit))
            return int(done), result
        result = None
        for done in range(limit):
            tensors = feed.next()
            if tensors is None:
                return done, result
            if not done:
                begin()
            result = self.step(*tensors)
        return limit, result

    @functools.cached_property
    def step(self) -> Callable[..., Any]:
        """A function from the tensors of one step to its logs, or each replica's predictions."""
        if self._model.run_eagerly:
            return self._on_all_replicas
        step = tf.function(
            self._on_all_replicas, autograph=False, jit_compile=self._model.jit_compile or None
        )
        return step.get_concrete_function(*specs.flatten(self._share_specs))

    @property
    def _share_specs(self) -> list[Any]:
        return [self.signature.spec] * self._cluster.num_local

    def _on_all_replicas(self, *tensors: tf.Tensor) -> Any:
        shares, strategy = specs.unflatten(self._share_specs, tensors), self._cluster.strategy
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
        logs = tf.nest.map_structure(lambda value: tf.cast(value, tf.float32), result)
        return tf.distribute.get_replica_context().all_reduce("MEAN", logs)

    @functools.cached_property
    def _loop(self) -> Callable[..., Any]:
        step: Any = self.step

        def no_logs(spec: tf.Tensor) -> tf.Tensor:
            return tf.zeros([size or 0 for size in spec.shape], spec.dtype)

        @tf.function(autograph=False)
        def loop(iterator: Any, limit: tf.Tensor) -> Any:
            def body(done: tf.Tensor, _: tf.Tensor, logs: Any) -> Any:
                spec, _, votes = self.signature
                more, tensors = fetch(iterator, spec, self._cluster, votes)
                logs = tf.cond(more, lambda: step(*tensors()), lambda: logs)
                return done + tf.cast(more, tf.int32), more, logs

            scalar = tf.TensorShape([])
            done, _, logs = tf.while_loop(
                lambda done, more, _: more & (done < limit),
                body,
                (0, True, tf.nest.map_structure(no_logs, step.structured_outputs)),
                shape_invariants=(scalar, scalar, step.output_shapes),
                parallel_iterations=1,
            )
            return done, logs

        return loop
