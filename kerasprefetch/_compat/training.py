"""The private Keras and TensorFlow names behind `kp.Model`, its objectives and our optimizers."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import keras
import tensorflow as tf
from keras.src.models.functional import Functional
from keras.src.trainers.compile_utils import CompileLoss, CompileMetrics
from keras.src.trainers.data_adapters import get_data_adapter
from tensorflow.python.distribute.input_ops import auto_shard_dataset
from tensorflow.python.framework import op_def_registry

__all__ = ["CompileLoss", "CompileMetrics", "Functional", "auto_shard_dataset", "get_data_adapter"]


def get_mask(tensor: Any) -> Any:
    """The Keras mask of a tensor, symbolic or not, or `None`."""
    return getattr(tensor, "_keras_mask", None)


def set_mask(tensor: Any, mask: Any) -> None:
    """Attaches a Keras mask to a tensor."""
    tensor._keras_mask = mask


def copy_direction(source: keras.Metric, target: keras.Metric) -> None:
    """Tells `EarlyStopping` and its kin that `target` improves the way that `source` does."""
    if hasattr(source, "_direction"):
        target._direction = source._direction


def wrapped_function(objective: Any) -> Any:
    """The function inside a loss or metric that Keras made from one, or `None`."""
    return getattr(objective, "fn", None) or getattr(objective, "_fn", None)


def graph_of(model: keras.Model) -> Any:
    """The functional model that is, or stands behind, `model`. `None` for a subclassed one."""
    if isinstance(model, keras.Sequential):
        return model._functional
    return model if isinstance(model, Functional) else None


def nodes_of(graph: Functional) -> list[Any]:
    """The calls that make up a functional model, each after those that it reads."""
    depths = graph._nodes_by_depth
    nodes = [node for depth in sorted(depths, reverse=True) for node in depths[depth]]
    return [node for node in nodes if node.operation and not node.is_input]


def layers_of(layer: keras.Layer) -> list[keras.Layer]:
    """`layer` and every layer inside it."""
    return layer._flatten_layers()


def takes_training(layer: keras.Layer) -> bool:
    """Whether `layer.call` has a `training` argument."""
    return layer._call_has_training_arg


def compile_arguments(model: keras.Model) -> list[Any]:
    """The `loss`, `loss_weights`, `metrics` and `weighted_metrics` given to `compile`."""
    given = model._compile_config.config
    return [given[name] for name in ("loss", "loss_weights", "metrics", "weighted_metrics")]


def loss_tracker(model: keras.Model) -> Any:
    """The metric that a compiled model reports as "loss"."""
    return model._loss_tracker


def set_objectives(model: keras.Model, loss: Any, metrics: Any, tracker: keras.Metric) -> None:
    """Replaces what `compile` made, unseen by attribute tracking."""
    vars(model).update(_compile_loss=loss, _compile_metrics=metrics, _loss_tracker=tracker)


def wrap_losses(container: CompileLoss, wrap: Callable[[Any, Any, str], Any]) -> list[Any]:
    """Replaces each loss of a built container by `wrap(loss, weight, name)`, and lists those."""
    container._flat_losses = [
        entry._replace(loss=wrap(entry.loss, entry.loss_weights, entry.name))
        for entry in container._flat_losses
    ]
    return [entry.loss for entry in container._flat_losses]


def metric_groups(container: CompileMetrics) -> list[Any]:
    """The objects through which a built container updates each output's `.metrics`."""
    return [group for group in container._flat_metrics + container._flat_weighted_metrics if group]


def compute_loss(model: keras.Model, *args: Any, training: bool) -> Any:
    """`model.compute_loss`, which in a subclass may lack the argument `training`."""
    return model._compute_loss(*args, training=training)


def flatten_logs(model: keras.Model, logs: dict[str, Any]) -> Any:
    """`logs` as the list, or the one number, that `evaluate` returns."""
    return model._flatten_metrics_in_order(logs)


def take_restored_epoch(model: keras.Model) -> int | None:
    """The epoch at which `BackupAndRestore` wants to resume. It is given out once."""
    epoch, model._initial_epoch = model._initial_epoch, None
    return epoch


@contextlib.contextmanager
def gradients_already_summed(optimizer: keras.Optimizer) -> Iterator[None]:
    """Keeps `optimizer` from summing its gradients over the replicas."""
    state = vars(getattr(optimizer, "inner_optimizer", optimizer))
    state["_all_reduce_sum_gradients"] = list
    try:
        yield
    finally:
        # Each replica's thread passes here, and all have passed the sum by then.
        state.pop("_all_reduce_sum_gradients", None)


def workers_of(strategy: tf.distribute.Strategy) -> tuple[int, int]:
    """This process's place among those that train together, the chief's being 0; their number."""
    if not isinstance(strategy, tf.distribute.MultiWorkerMirroredStrategy):
        return 0, 1
    return strategy.extended._id_in_cluster, strategy.extended._num_workers


def replica_spec(element_spec: Any) -> Any:
    """The specs of one replica's part of a distributed dataset's elements."""
    return tf.nest.map_structure(lambda s: getattr(s, "_value_specs", [s])[0], element_spec)


def is_stateful(op_type: str) -> bool:
    """Whether ops of this type have state or side effects. An unknown type may."""
    definition = op_def_registry.get(op_type)
    return definition is None or definition.is_stateful


def flat_caller(function: Any) -> Callable[..., Any]:
    """Calls a concrete function of plain tensors, without matching them to its signature."""
    return lambda *tensors: function._call_flat(list(tensors), function.captured_inputs)


class OptimizerHooks:
    """Gives public names to two hooks of `keras.optimizers.Optimizer`. List it first."""

    def clip(self, gradients: Sequence[Any]) -> Sequence[Any]:
        """The gradients after `clipnorm`, `global_clipnorm` or `clipvalue`."""
        raise NotImplementedError

    def position_of(self: Any, variable: Any) -> int:
        """Where `variable`, or a replica's copy of it, stood among those given to `build`."""
        return self._get_variable_index(variable)

    def _clip_gradients(self, grads: Sequence[Any]) -> Sequence[Any]:
        return self.clip(grads)
