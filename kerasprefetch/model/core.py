"""`kp.Model`."""

import warnings
from collections.abc import Container
from typing import Any

import keras
import tensorflow as tf

from kerasprefetch import _validation
from kerasprefetch._compat import training as _compat
from kerasprefetch._values import batches as batches_
from kerasprefetch.model import (
    call_specs,
    functional,
    gradients,
    inputs,
    loops,
    objectives,
    runtime,
    sources,
)
from kerasprefetch.model.steps import Staged
from kerasprefetch.serving.export import export

# A subclass that overrides one of these expects `x` as it was given, so its model is not split.
_SEE_INPUTS = (
    *("__call__", "compute_loss", "compute_metrics"),
    *("train_step", "test_step", "predict_step"),
)


@keras.saving.register_keras_serializable(package="kerasprefetch")
class Model(keras.Model):
    """A `keras.Model`, functional or subclassed, that is right on variable-length data.

    - Inputs become the kind that each `keras.Input` declares: ragged, sparse or masked dense.
    - Stock losses and metrics, their names, and `class_weight` work on ragged labels.
    - The reported loss does not depend on the batch size.
    - Every epoch reads all of the data, even if the number of batches changes.
    - Preprocessing layers run in the input pipeline, beside the step. See `split_model`.
    - All of this holds under `MirroredStrategy` and `MultiWorkerMirroredStrategy`.

    Args:
        *args: `inputs` and `outputs`, for a functional model.
        **kwargs: As for `keras.Model`.

    Attributes:
        call_spec: The specs of a subclassed model's first inputs, which `export` serves.

    Example:
        >>> ids = keras.Input((None,), dtype="int64", ragged=True)
        >>> model = kp.Model(ids, kp.layers.RaggedEmbedding(10, 3)(ids))
        >>> model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
        >>> history = model.fit([[4, 7], [1]], [[0, 2], [1]], verbose=0)
        >>> model.predict([[4, 7], [1]], verbose=0).shape
        TensorShape([2, None, 3])
    """

    call_spec: Any = None
    _runtime: runtime.Runtime | None = None

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        if functional.describes_a_graph(args, kwargs):
            functional.become_functional(self)
        super().__init__(*args, **kwargs)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if args and not inputs.is_symbolic(args[0]):
            x = args[0]
            if functional.has_plain_graph(self):
                x = inputs.conform(self, x, kwargs.pop("mask", None))
            else:
                x = inputs.lists_to_tensors(x)
                if self.call_spec is None:
                    self.__dict__["call_spec"] = call_specs.of(x)
            args = (x, *args[1:])
        return super().__call__(*args, **kwargs)

    def compile(self, *args: Any, **kwargs: Any) -> None:
        """As `keras.Model.compile`. Stock losses and metrics are applied per token where needed."""
        with functional.scope_of(self):
            super().compile(*args, **kwargs)
            objectives.install(self)

    def fit(
        self,
        x: Any = None,
        y: Any = None,
        batch_size: int | None = None,
        epochs: int = 1,
        verbose: Any = "auto",
        callbacks: Any = None,
        validation_split: float = 0.0,
        validation_data: Any = None,
        shuffle: bool = True,
        class_weight: dict[int, float] | None = None,
        sample_weight: Any = None,
        initial_epoch: int = 0,
        steps_per_epoch: int | None = None,
        validation_steps: int | None = None,
        validation_batch_size: int | None = None,
        validation_freq: int | Container[int] = 1,
        *,
        split: bool = True,
    ) -> keras.callbacks.History:
        """As `keras.Model.fit`. Data in memory may also be ragged, sparse or nested lists.

        Args:
            split: Whether to run the preprocessing layers of a functional model in the input
                pipeline. The weights come out the same either way.

        Returns:
            The history of the loss and the metrics.
        """
        if not isinstance(validation_freq, Container):
            every = _validation.integer("validation_freq", validation_freq)
            validation_freq = range(every, epochs + 1, every)
        data = (x, y, sample_weight)
        if validation_split and validation_data is None:
            data, validation_data = sources.hold_out(self, data, validation_split)
        training = self._loop(
            "train", data, batch_size, steps_per_epoch, split, bool(shuffle), class_weight
        )
        validation = None
        if validation_data is not None:
            data = keras.utils.unpack_x_y_sample_weight(validation_data)
            size = validation_batch_size or batch_size
            validation = self._loop("test", data, size, validation_steps, split)

        def validate(epoch: int, callbacks: Any) -> dict[str, Any]:
            if validation is None or epoch + 1 not in validation_freq:
                return {}
            return loops.evaluate(self, validation, callbacks)

        callbacks = training.callbacks(callbacks, verbose, epochs)
        loops.fit(self, training, validate, callbacks, range(initial_epoch, epochs))
        return self.history

    def evaluate(
        self,
        x: Any = None,
        y: Any = None,
        batch_size: int | None = None,
        verbose: Any = "auto",
        sample_weight: Any = None,
        steps: int | None = None,
        callbacks: Any = None,
        return_dict: bool = False,
        *,
        split: bool = True,
    ) -> Any:
        """As `keras.Model.evaluate`, with the data and the `split` of `fit`."""
        loop = self._loop("test", (x, y, sample_weight), batch_size, steps, split)
        logs = loops.evaluate(self, loop, loop.callbacks(callbacks, verbose))
        return logs if return_dict else _compat.flatten_logs(self, logs)

    def predict(
        self,
        x: Any,
        batch_size: int | None = None,
        verbose: Any = "auto",
        steps: int | None = None,
        callbacks: Any = None,
        *,
        split: bool = True,
    ) -> Any:
        """As `keras.Model.predict`, with the data and the `split` of `fit`.

        Returns:
            An array for each dense output, and a `RaggedTensor` for each that is ragged or whose
            width differs between batches. Each worker gets the outputs for all of its `x`.
        """
        loop = self._loop("predict", (x, None, None), batch_size, steps, split)
        return loops.predict(self, loop, loop.callbacks(callbacks, verbose))

    def train_on_batch(
        self,
        x: Any,
        y: Any = None,
        sample_weight: Any = None,
        class_weight: dict[int, float] | None = None,
        return_dict: bool = False,
    ) -> Any:
        """As `keras.Model.train_on_batch`, with the data of `fit`."""
        logs = self._traces().run_once("train", (x, y, sample_weight), class_weight)
        return logs if return_dict else _compat.flatten_logs(self, logs)

    def test_on_batch(
        self, x: Any, y: Any = None, sample_weight: Any = None, return_dict: bool = False
    ) -> Any:
        """As `keras.Model.test_on_batch`, with the data of `fit`."""
        logs = self._traces().run_once("test", (x, y, sample_weight))
        return logs if return_dict else _compat.flatten_logs(self, logs)

    def predict_on_batch(self, x: Any) -> Any:
        """As `keras.Model.predict_on_batch`, with the data of `fit`."""
        return self._traces().run_once("predict", (x, None, None))

    def export(self, filepath: Any, format: str = "tf_saved_model", **kwargs: Any) -> Any:
        """Writes a SavedModel with `kp.export`, and returns its folder.

        Args:
            filepath: The folder.
            format: Any other format is left to Keras.
            **kwargs: As for `kp.export`.
        """
        if format != "tf_saved_model":
            return super().export(filepath, format, **kwargs)
        kwargs.pop("verbose", None)
        return export(self, filepath, **kwargs)

    def train_step(self, data: Any) -> dict[str, Any]:
        x, y, weights = keras.utils.unpack_x_y_sample_weight(data)
        with tf.GradientTape() as tape:
            y_pred = self._forward(x, training=True)
            loss = _compat.compute_loss(self, x, y, y_pred, weights, training=True)
            scaled = loss if self.optimizer is None else self.optimizer.scale_loss(loss)
        if variables := self.trainable_weights:
            gradients.apply(self.optimizer, tape.gradient(scaled, variables), variables)
        else:
            warnings.warn("The model does not have any trainable weights.", stacklevel=1)
        return self._log(loss, x, y, y_pred, weights)

    def test_step(self, data: Any) -> dict[str, Any]:
        x, y, weights = keras.utils.unpack_x_y_sample_weight(data)
        y_pred = self._forward(x, training=False)
        loss = _compat.compute_loss(self, x, y, y_pred, weights, training=False)
        return self._log(loss, x, y, y_pred, weights)

    def predict_step(self, data: Any) -> Any:
        return self._forward(keras.utils.unpack_x_y_sample_weight(data)[0], training=False)

    def _forward(self, x: Any, training: bool) -> Any:
        if isinstance(x, Staged):
            return x.rest(x.values, training=training)
        return self(x, training=training) if _compat.takes_training(self) else self(x)

    def _log(self, loss: Any, x: Any, y: Any, y_pred: Any, weights: Any) -> dict[str, Any]:
        batch = x.values if isinstance(x, Staged) else x
        _compat.loss_tracker(self).add_step(loss, lambda: batches_.count(batch))
        return self.compute_metrics(x, y, y_pred, sample_weight=weights)

    def _loop(
        self,
        kind: str,
        data: tuple[Any, Any, Any],
        batch_size: int | None,
        steps: int | None,
        split: bool,
        shuffle: bool = False,
        class_weight: Any = None,
    ) -> loops.Loop:
        steps = _validation.optional_integer(
            "steps_per_epoch" if kind == "train" else "steps", steps
        )
        source = sources.read(self, *data, batch_size=batch_size, steps=steps, shuffle=shuffle)
        return loops.Loop(self, *self._traces().open(kind, source, split, class_weight), steps)

    def _traces(self) -> runtime.Runtime:
        if self._runtime is None:
            cls = type(self)
            stock = all(getattr(cls, name) is getattr(Model, name) for name in _SEE_INPUTS)
            self.__dict__["_runtime"] = runtime.Runtime(self, Model if stock else None)
        return self.__dict__["_runtime"]

    def __setattr__(self, name: str, value: Any) -> None:
        # This is how Keras drops its own traces: in `compile`, in `quantize`, or when forced.
        if name in ("train_function", "test_function", "predict_function"):
            self.__dict__.pop("_runtime", None)
        super().__setattr__(name, value)

    def compile_from_config(self, config: dict[str, Any]) -> None:
        if type(self).compile is not Model.compile:
            super().compile_from_config(config)
            return
        self.compile(**keras.saving.deserialize_keras_object(config))
        if self.built and self.optimizer is not None:
            self.optimizer.build(self.trainable_variables)

    def get_build_config(self) -> dict[str, Any] | None:
        # Keras stores shapes alone, and would rebuild the model on dense floats.
        stored = call_specs.serialize(self.call_spec)
        return super().get_build_config() if stored is None else {"call_spec": stored}

    def build_from_config(self, config: dict[str, Any]) -> None:
        if config and "call_spec" in config:
            runtime.build(self, call_specs.deserialize(config["call_spec"]))
        else:
            super().build_from_config(config)
