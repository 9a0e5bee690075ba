"""Stock Keras layers on ragged input."""

from typing import Any

import keras
import tensorflow as tf

from kerasprefetch import _validation
from kerasprefetch._ops import checks, padding, rows
from kerasprefetch.layers import base, convert, row_by_row


class Wrapper(base.RaggedLayer):
    """Base of the layers that hold another, and run it on rearranged input."""

    def __init__(self, layer: keras.Layer, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if not isinstance(layer, keras.Layer):
            raise _validation.bad_argument("layer", "a Keras layer or model", layer)
        self.layer = layer
        if not self.trainable:
            layer.trainable = False

    def build(self, input_shape: Any = None) -> None:
        """The inner layer is built by its first call, which knows the dtypes and the masks too."""

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "layer": keras.saving.serialize_keras_object(self.layer)}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "Wrapper":
        return cls(**{**config, "layer": keras.saving.deserialize_keras_object(config["layer"])})

    def _pairs(self, x: Any, mask: Any) -> list[tuple[Any, Any]]:
        """Each tensor of `x`, which is one or a list, with its mask."""
        if not isinstance(x, list | tuple):
            x, mask = [x], [mask]
        for part in x or [None]:
            self.check(part, "rows", min_rank=2)
        return list(zip(x, [None] * len(x) if mask is None else mask, strict=True))


@base.register
class MapValues(Wrapper):
    """Applies a layer to each token, with no padding: the tokens of all rows are its batch.

    A token is an item of the innermost ragged axis. A list of inputs with the same row lengths
    reaches the layer as a list, as `keras.layers.Add` takes it.

    Args:
        layer: Any layer or model that treats the items of a batch one by one, such as `Dense`,
            `Dropout`, `LayerNormalization` or `StringLookup`.

    >>> vectors = tf.ragged.constant([[[1.0, 2.0], [3.0, 4.0]], []], ragged_rank=1)
    >>> kp.layers.MapValues(keras.layers.Dense(5))(vectors).shape
    TensorShape([2, None, 5])
    """

    def compute_output_spec(self, x: Any, mask: Any = None, training: Any = None) -> Any:
        pairs = self._pairs(x, mask)
        shapes = [convert.rows_shape(*pair) for pair in pairs]
        tokens = [
            keras.KerasTensor(shape[convert.ragged_axis(shape) :], part.dtype)
            for shape, (part, _) in zip(shapes, pairs, strict=True)
        ]
        first, first_mask = pairs[0]
        outer = shapes[0] if first.sparse or first_mask is not None else first.shape
        outer = outer[: convert.ragged_axis(shapes[0]) + 1]
        results = self._apply(tokens, x)
        return keras.tree.map_structure(
            lambda result: base.symbolic((*outer, *result.shape[1:]), result.dtype), results
        )

    def call(self, x: Any, mask: Any = None, training: bool | None = None) -> Any:
        first, *others = (convert.as_rows(*pair) for pair in self._pairs(x, mask))
        others = [checks.same_rows(first, other, f"{self.title}: the inputs") for other in others]
        tokens = [part.flat_values for part in (first, *others)]
        results = self._apply(tokens, x, training=training)
        return tf.nest.map_structure(lambda result: self._in_rows(result, first), results)

    def _apply(self, tokens: list[Any], given: Any, **options: Any) -> Any:
        rank, axes = len(tokens[0].shape), tf.nest.flatten(getattr(self.layer, "axis", None))
        is_softmax = getattr(self.layer, "activation", None) is keras.activations.softmax
        if 0 in axes or -rank in axes or (is_softmax and rank == 1):
            raise ValueError(
                f"{self.title} would run `{self.layer.name}` across the tokens of all rows. Use "
                f"`Padded` to run it along each row. Received: tokens of shape {tokens[0].shape}"
            )
        return self.layer(tokens if isinstance(given, list | tuple) else tokens[0], **options)

    def _in_rows(self, result: rows.AnyTensor, like: tf.RaggedTensor) -> rows.Rows:
        result = tf.sparse.to_dense(result) if isinstance(result, tf.SparseTensor) else result
        flat = rows.flat_values(result)
        count = tf.shape(flat)[:1] if flat is result else tf.size(result.row_splits)[None] - 1
        expected = tf.shape(like.flat_values)[0]
        message = f"{self.title}: the layer must give a result for each token. Tokens and results:"
        matches = tf.reduce_sum(count) == expected
        flat = checks.require(matches, [message, expected, count], flat)
        return rows.unpad(rows.with_flat_values(like, rows.with_flat_values(result, flat)))


@base.register
class Padded(Wrapper):
    """Applies a sequence layer along the innermost ragged axis.

    Each row's result is that of the row run alone, with no padding. It is ragged, or dense where
    the layer drops the time axis; an empty row then gives zeros.

    Recurrent layers, 1D convolutions and attention run once, on a padded batch. A `Sequential` is
    padded anew for each of its layers. Any other layer runs once for each distinct row length, so
    it need not know about masks. Layers whose result depends on the batch are refused.

    `layer(x)` is self-attention for an attention layer, and `layer(query, value, key=None)`, or a
    list of those, cross-attention. `use_causal_mask` and `initial_state` are passed on.

    Args:
        layer: A layer or model that takes `[batch, time, ...]`.
        max_padded_size: The most positions (rows × longest row) that a batch may have once padded.
            Attention may have 64 times as many pairs of positions. `None`: no limit.

    >>> vectors = tf.ragged.constant([[[1.0, 2.0], [3.0, 4.0]], []], ragged_rank=1)
    >>> kp.layers.Padded(keras.layers.LSTM(5, return_sequences=True))(vectors).shape
    TensorShape([2, None, 5])
    >>> kp.layers.Padded(keras.layers.GRU(5))(vectors).shape
    TensorShape([2, 5])
    """

    arguments = ("max_padded_size",)

    def __init__(
        self,
        layer: keras.Layer,
        *,
        max_padded_size: int | None = padding.MAX_PADDED_SIZE,
        **kwargs: Any,
    ) -> None:
        super().__init__(layer, **kwargs)
        self.max_padded_size = _validation.optional_integer("max_padded_size", max_padded_size)
        row_by_row.check_layer(layer, self.title)

    def compute_output_spec(
        self,
        x: Any,
        value: Any = None,
        key: Any = None,
        *,
        initial_state: Any = None,
        use_causal_mask: bool = False,
        training: Any = None,
        **masks: Any,
    ) -> Any:
        pairs = self._inputs(x, value, key, **masks)
        shapes = [convert.rows_shape(*pair) for pair in pairs]
        sequences = [
            keras.KerasTensor((None, *shape[convert.ragged_axis(shape) :]), part.dtype)
            for shape, (part, _) in zip(shapes, pairs, strict=True)
        ]
        outer = shapes[0][: convert.ragged_axis(shapes[0])]
        return keras.tree.map_structure(
            lambda result: base.symbolic((*outer, *result.shape[1:]), result.dtype),
            row_by_row.result_specs(self.layer, sequences, self.title),
        )

    def call(
        self,
        x: Any,
        value: rows.AnyTensor | None = None,
        key: rows.AnyTensor | None = None,
        *,
        initial_state: Any = None,
        use_causal_mask: bool = False,
        training: bool | None = None,
        mask: Any = None,
        # What Keras calls the masks when there are several tensor arguments.
        x_mask: Any = None,
        value_mask: tf.Tensor | None = None,
        key_mask: tf.Tensor | None = None,
    ) -> Any:
        pairs = self._inputs(x, value, key, mask, x_mask, value_mask, key_mask)
        inputs = [convert.as_rows(*pair) for pair in pairs]
        sequences = self._sequences(inputs)
        if not self.layer.built:
            row_by_row.result_specs(self.layer, row_by_row.symbolic(sequences), self.title)
        options: dict[str, Any] = {"use_causal_mask": True} if use_causal_mask else {}
        if initial_state is not None:
            options["initial_state"] = [*map(rows.flat_values, tf.nest.flatten(initial_state))]
        runner = row_by_row.Runner(self.title, self.max_padded_size, training)

        def restore(result: rows.Rows) -> rows.Rows:
            if isinstance(result, tf.RaggedTensor):
                return rows.with_innermost(inputs[0], result)
            return rows.with_reduced(inputs[0], result)

        return tf.nest.map_structure(restore, runner.run(self.layer, sequences, options))

    def _inputs(
        self,
        x: Any,
        value: Any,
        key: Any,
        mask: Any = None,
        x_mask: Any = None,
        value_mask: Any = None,
        key_mask: Any = None,
    ) -> list[tuple[Any, Any]]:
        pairs = self._pairs(x, x_mask if mask is None else mask)
        if value is not None:
            pairs += self._pairs(value, value_mask)
        if key is not None:
            pairs += (pairs[:1] if len(pairs) == 1 else []) + self._pairs(key, key_mask)
        return pairs

    def _sequences(self, inputs: list[tf.RaggedTensor]) -> list[tf.RaggedTensor]:
        """The innermost rows of each input, checked to be as many and to fit the limit."""
        first, sequences = inputs[0], []
        for x in inputs:
            if x.ragged_rank != first.ragged_rank:
                raise ValueError(
                    f"{self.title} takes inputs with equally many ragged axes. "
                    f"Received: shapes {first.shape} and {x.shape}"
                )
            inner = rows.innermost(x)
            inner = rows.from_splits(inner.values, inner.row_splits)
            if x is not first:
                outer = zip(first.nested_row_splits[:-1], x.nested_row_splits[:-1], strict=True)
                what = f"{self.title}: the inputs"
                with tf.control_dependencies([checks.same_splits(*pair, what) for pair in outer]):
                    counts = [first.nrows(tf.int64), x.nrows(tf.int64)]
                    message = [f"{what} differ in their numbers of rows:", *counts]
                    values = checks.require(counts[0] == counts[1], message, inner.values)
                inner = inner.with_values(values)
            sizes = [inner.nrows(), padding.longest(inner)]
            what = f"{self.title}: the padded batch"
            sequences.append(padding.within_limit(inner, sizes, self.max_padded_size, what))
        return sequences
