"""How to run each kind of Keras layer so that a row's result is that of the row alone.

A mask is not enough for that: a convolution ignores it and reads the bias that the layer before
left in the padding. Layers are matched by their exact type, as a subclass may compute anything.
"""

import dataclasses
import inspect
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import keras
import tensorflow as tf
from keras import layers

from kerasprefetch._ops import checks, groups, padding, rows, segments
from kerasprefetch.layers import base, recurrent

Inputs = Sequence[tf.RaggedTensor]
Options = dict[str, Any]

_PAIRS_PER_POSITION = 64

_RECURRENT = (layers.LSTM, layers.GRU, layers.SimpleRNN, layers.RNN)
_CONVOLUTIONS = (layers.Conv1D, layers.SeparableConv1D, layers.DepthwiseConv1D)
_POOLS = (layers.MaxPooling1D, layers.AveragePooling1D)
_GLOBAL_POOLS = {layers.GlobalAveragePooling1D: "mean", layers.GlobalMaxPooling1D: "max"}
_MULTI_HEAD = (layers.MultiHeadAttention, layers.GroupQueryAttention)
_SINGLE_HEAD = (layers.Attention, layers.AdditiveAttention)
_PER_TOKEN = (
    *(layers.Dense, layers.Dropout, layers.Activation, layers.ReLU, layers.LeakyReLU),
    *(layers.LayerNormalization, layers.BatchNormalization, layers.TimeDistributed),
)


def check_layer(layer: keras.Layer, owner: str) -> None:
    """Refuses a layer that cannot give each row the result of that row alone."""
    if isinstance(layer, layers.Flatten):
        raise _refusal(owner, layer, "the width of its result depends on the length of the row")
    for part in _parts(layer):
        if getattr(part, "stateful", False):
            raise _refusal(owner, part, "`stateful=True` carries a row's state to the next batch")
        if getattr(part, "unroll", False):
            raise _refusal(owner, part, "`unroll=True` needs rows of one fixed length")
    if getattr(layer, "data_format", None) == "channels_first":
        raise _refusal(owner, layer, '"channels_first" takes the ragged axis for the channels')


def symbolic(inputs: Inputs) -> list[keras.KerasTensor]:
    return [keras.KerasTensor((None, None, *x.shape[2:]), x.dtype.name) for x in inputs]


def result_specs(layer: keras.Layer, inputs: Sequence[keras.KerasTensor], owner: str) -> Any:
    """The symbolic results of `layer`, which this builds."""
    results = _call(layer, inputs)
    for result in keras.tree.flatten(results):
        if not result.shape or None in result.shape[2:]:
            reason = f"its result of shape {result.shape} is not [batch, time, ...] or [batch, ...]"
            raise _refusal(owner, layer, reason)
    return results


@dataclasses.dataclass(frozen=True)
class Runner:
    """Runs built layers on tensors with one ragged axis, for the layer called `owner`."""

    owner: str
    max_padded_size: int | None
    training: bool | None

    def run(self, layer: keras.Layer, inputs: Inputs, options: Options) -> Any:
        """The layer's results: ragged with a time axis, otherwise dense, zero for an empty row."""
        for part in _parts(layer):
            if isinstance(part, layers.BatchNormalization) and self.training and part.trainable:
                reason = "in training it mixes the rows. Use LayerNormalization, or MapValues on it"
                raise _refusal(self.owner, part, reason)
        filled = inputs[0].row_lengths() > 0
        return tf.nest.map_structure(
            lambda y: y if isinstance(y, tf.RaggedTensor) else padding.zero_unless(filled, y),
            self._dispatch(layer, inputs, options),
        )

    def _dispatch(self, layer: keras.Layer, inputs: Inputs, options: Options) -> Any:
        kind, x = type(layer), inputs[0]
        if kind in _MULTI_HEAD + _SINGLE_HEAD and x.shape.rank == 3:
            return self._attend(layer, inputs, options)
        if len(inputs) > 1:
            return self._by_length(layer, inputs, options)
        if kind is layers.Bidirectional:
            return self._both_ways(layer, x, options)
        # With `zero_output_for_mask`, the last output of a padded row would be zeros.
        if kind in _RECURRENT and (layer.return_sequences or not layer.zero_output_for_mask):
            return recurrent.run(layer, x, self.training, options)
        if options:
            return self._by_length(layer, inputs, options)
        if kind is keras.Sequential and not any(map(_makes_mask, _parts(layer))):
            return self._chain(layer, x)
        if isinstance(layer, base.RaggedLayer):
            return layer(x, training=self.training)
        if _is_per_token(layer, x):
            return x.with_values(layer(x.values[:, None], training=self.training)[:, 0])
        if kind in _GLOBAL_POOLS and not layer.keepdims:
            pooled = segments.reduce(x.values, x.row_splits, _GLOBAL_POOLS[kind])
            return tf.cast(pooled, layer.compute_dtype)
        # "same" shifts a strided window by the row's length, and a pool would count the padding.
        if kind in _CONVOLUTIONS and (layer.padding != "same" or layer.strides[0] == 1):
            return self._slide(layer, x, (layer.kernel_size[0] - 1) * layer.dilation_rate[0] + 1)
        if kind in _POOLS and layer.padding == "valid":
            return self._slide(layer, x, layer.pool_size[0])
        return self._by_length(layer, inputs, options)

    def _chain(self, model: keras.Sequential, x: Any) -> Any:
        for layer in model.layers:
            if isinstance(x, tf.RaggedTensor):
                check_layer(layer, self.owner)
                x = self.run(layer, [x], {})
            else:
                x = layer(x, training=self.training)
        return x

    def _slide(self, layer: keras.Layer, x: tf.RaggedTensor, span: int) -> tf.RaggedTensor:
        lost = span - 1 if layer.padding == "valid" else 0
        stride = layer.strides[0]
        counts = (tf.maximum(x.row_lengths() - lost, 0) + stride - 1) // stride
        result = layer(padding.pad(x, min_length=span), training=self.training)
        return padding.unpad(result, padding.splits_of(counts))

    def _both_ways(self, layer: layers.Bidirectional, x: tf.RaggedTensor, options: Options) -> Any:
        outputs: list[rows.Rows] = []
        states: list[tf.Tensor] = []
        for i, direction in enumerate((layer.forward_layer, layer.backward_layer)):
            own = dict(options)
            if state := options.get("initial_state"):
                half = len(state) // 2
                own["initial_state"] = state[i * half : (i + 1) * half]
            results = self._dispatch(direction, [x], own)
            output, *last = results if layer.return_state else [results]
            outputs.append(padding.reverse(output) if i and layer.return_sequences else output)
            states += last
        ahead, back = (tf.cast(rows.flat_values(y), layer.compute_dtype) for y in outputs)
        merged = {
            None: lambda: [ahead, back],
            "concat": lambda: [tf.concat([ahead, back], axis=-1)],
            "sum": lambda: [ahead + back],
            "ave": lambda: [(ahead + back) / 2],
            "mul": lambda: [ahead * back],
        }[layer.merge_mode]()
        results = (*(rows.with_flat_values(outputs[0], y) for y in merged), *states)
        return results if len(results) > 1 else results[0]

    def _attend(self, layer: keras.Layer, inputs: Inputs, options: Options) -> tf.RaggedTensor:
        query, value, *keys = inputs if len(inputs) > 1 else [inputs[0]] * 2
        keys = [checks.same_rows(value, key, f"{self.owner}: `value` and `key`") for key in keys]
        limit = self.max_padded_size and self.max_padded_size * _PAIRS_PER_POSITION
        sizes = [query.nrows(), padding.longest(query), padding.longest(value)]
        query = padding.within_limit(query, sizes, limit, f"{self.owner}: the attention scores")
        padded = [padding.pad(x) for x in ([query, value, *keys] if len(inputs) > 1 else [query])]
        mask = padding.mask(value)
        if type(layer) in _SINGLE_HEAD:
            options = options | {"mask": [None, mask]}
        else:
            options = options | {"attention_mask": mask[:, None, :]}
        result = _call(layer, padded, training=self.training, **options)
        has_values = padding.pad_rows(value.row_lengths(), value) > 0
        return padding.unpad(padding.zero_unless(has_values, result), query.row_splits)

    def _by_length(self, layer: keras.Layer, inputs: Inputs, options: Options) -> Any:
        if "initial_state" in options:
            raise _refusal(self.owner, layer, "only stock recurrent layers take `initial_state`")
        if any(part.activity_regularizer for part in _parts(layer)):
            reason = "it runs once for each row length, and so cannot have an activity regularizer"
            raise _refusal(self.owner, layer, reason)
        specs = result_specs(layer, symbolic(inputs), self.owner)
        flat = keras.tree.flatten(specs)
        timed = [spec.shape[1:2] == (None,) for spec in flat]
        # A layer written for padded batches may count on a mask. Keras's own never do.
        is_custom = not type(layer).call.__module__.startswith("keras.")
        wants_mask = is_custom and "mask" in inspect.signature(layer.call).parameters

        def apply(blocks: list[tf.Tensor]) -> list[tf.Tensor]:
            extra = {}
            if wants_mask and len(blocks) == 1:
                extra["mask"] = tf.ones(tf.shape(blocks[0])[:2], tf.bool)
            results = _call(layer, blocks, training=self.training, **options, **extra)
            pairs = zip(keras.tree.flatten(results), timed, strict=True)
            return [y if has_time else y[:, None] for y, has_time in pairs]

        values = [
            tf.TensorSpec([None, *spec.shape[1 + has_time :]], spec.dtype)
            for spec, has_time in zip(flat, timed, strict=True)
        ]
        results = [
            y if has_time else segments.reduce(y.values, y.row_splits, "first")
            for y, has_time in zip(groups.map_by_length(apply, inputs, values), timed, strict=True)
        ]
        results = [tf.cast(y, spec.dtype) for y, spec in zip(results, flat, strict=True)]
        return keras.tree.pack_sequence_as(specs, results)


def _call(layer: keras.Layer, inputs: Sequence[Any], **options: Any) -> Any:
    """Passes `inputs` the way that `layer` takes them: one by one, or as a list."""
    if len(inputs) == 1 and isinstance(layer, _MULTI_HEAD + _SINGLE_HEAD):
        inputs = [inputs[0]] * 2
    names = inspect.signature(layer.call).parameters
    slots = list(itertools.takewhile(lambda name: name not in ("mask", "training"), names))
    if len(inputs) == 1 or (len(inputs) <= len(slots) and not isinstance(layer, keras.Model)):
        return layer(*inputs, **options)
    return layer(list(inputs), **options)


def _parts(layer: keras.Layer) -> Iterator[keras.Layer]:
    """`layer`, and the layers inside it."""
    yield layer
    children = layer.layers if isinstance(layer, keras.Model) else vars(layer).values()
    for child in children:
        for item in child if isinstance(child, list | tuple) else [child]:
            if isinstance(item, keras.Layer):
                yield from _parts(item)


def _makes_mask(layer: keras.Layer) -> bool:
    return isinstance(layer, layers.Masking) or getattr(layer, "mask_zero", False)


def _is_per_token(layer: keras.Layer, x: tf.RaggedTensor) -> bool:
    if type(layer) is layers.Embedding:
        return True
    axes = tf.nest.flatten(getattr(layer, "axis", -1))
    on_features = x.shape.rank > 2 and all(axis % x.shape.rank > 1 for axis in axes)
    return type(layer) in _PER_TOKEN and on_features and not getattr(layer, "noise_shape", None)


def _refusal(owner: str, layer: keras.Layer, reason: str) -> ValueError:
    return ValueError(
        f"{owner} cannot run {type(layer).__name__} `{layer.name}` so that each row gets the "
        f"result of that row alone: {reason}."
    )
