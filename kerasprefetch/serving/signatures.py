"""The ways into one traced graph: its own inputs, dense tensors, and `tf.Example`s."""

import itertools
from collections.abc import Callable, Mapping
from typing import Any

import tensorflow as tf

from kerasprefetch import tracing
from kerasprefetch._ops import checks
from kerasprefetch._values import convert, nests
from kerasprefetch.data import example_format
from kerasprefetch.serving import fields, graphs, labels, manifest, parallel
from kerasprefetch.serving.endpoints import Endpoint
from kerasprefetch.serving.fields import Field

_EXAMPLES = Field("examples", tf.TensorSpec([None], tf.string))


class Signatures:
    """Traces an endpoint once. Each way in is a thin graph that calls that trace."""

    def __init__(self, endpoint: Endpoint, classes: Any = None, top_k: int | None = None) -> None:
        self.endpoint, self._classes, self._top_k = endpoint, classes, top_k
        self.core = parallel.in_pieces(endpoint, graphs.trace(endpoint))

    def native(self) -> Any:
        """A `tf.function` of the endpoint's own arguments."""
        signature = self.endpoint.signature

        def serve(*arguments: Any) -> Any:
            return self.core(*convert.conform_nest(arguments, signature, "inputs"))

        parts = tf.nest.flatten(signature)
        if not any(isinstance(part, (tf.RaggedTensorSpec, tf.SparseTensorSpec)) for part in parts):
            # Only with an `input_signature` does a loaded function convert Python lists.
            return tf.function(serve, input_signature=signature, autograph=False)
        # `tf.ragged.constant` makes int32 ids, and pipelines make either kind of row splits.
        function = tf.function(serve, autograph=False)
        for narrow, splits in itertools.product((False, True), (None, tf.int32, tf.int64)):
            variant = [_variant(part, narrow, splits) for part in parts]
            arguments = tf.nest.pack_sequence_as(signature, variant)
            function.get_concrete_function(*arguments)
            if self.endpoint.by_row and type(arguments[0]) in (list, tuple):
                other = list if isinstance(arguments[0], tuple) else tuple
                function.get_concrete_function(other(arguments[0]), *arguments[1:])
        return function

    def dense(self, name: str) -> tuple[manifest.Signature, Any]:
        """The signature of dense tensors, and its concrete function."""
        inputs = self.endpoint.inputs

        def join(tensors: Mapping[str, tf.Tensor]) -> list[Any]:
            values = [field.join(tensors) for field in inputs]
            if not self.endpoint.by_row or len(inputs) == 1:
                return values
            return tracing.after(fields.require_equal_batches(inputs, values), values)

        return self._signature(name, inputs, join)

    def examples(self, name: str) -> tuple[manifest.Signature, Any] | None:
        """The signature of serialized `tf.Example`s, if the inputs are batches that fit in them."""
        inputs = self.endpoint.inputs
        if not inputs or any(not f.spec.shape.rank or f.spec.shape[0] for f in inputs):
            return None
        element = {field.name: _row_spec(field.spec) for field in inputs}
        try:
            example_format.stored_dtypes(element)
        except ValueError:
            return None

        def parse(tensors: Mapping[str, tf.Tensor]) -> list[Any]:
            records = _EXAMPLES.join(tensors)
            with tf.name_scope("input_examples"):
                positions = tf.strings.as_string(tf.range(tf.size(records)))
                origins = tf.strings.join(["Input `examples`, record ", positions])
                records = example_format.well_formed(records, origins)
                batch = example_format.parse(records, element, origins=origins)
                # The model must see neither values nor row splits before every check has passed.
                ops = tf.compat.v1.get_default_graph().get_operations()
                batch = tracing.after([op for op in ops if op.type in ("Assert", "If")], batch)
                return [_as_declared(batch[field.name], field) for field in inputs]

        return self._signature(name, [_EXAMPLES], parse)

    def _signature(
        self, name: str, inputs: list[Field], read: Callable[[Mapping[str, tf.Tensor]], list[Any]]
    ) -> tuple[manifest.Signature, Any]:
        manifest.Signature(name, inputs, [], False)  # Refuses clashing names before tracing.
        tensor_specs = {k: spec for field in inputs for k, spec in field.tensor_specs().items()}
        outputs: list[Field] = []

        def signature(*tensors: tf.Tensor) -> dict[str, tf.Tensor]:
            values = read(dict(zip(tensor_specs, tensors, strict=True)))
            named = self.endpoint.named_outputs(self.core(*self.endpoint.arguments(values)))
            parts = list(named.items())
            if self._classes is not None:
                parts += labels.ranked(named, self._classes, self._top_k).items()
            outputs[:] = [Field(key, tf.type_spec_from_value(value)) for key, value in parts]
            split = map(Field.split, outputs, [value for _, value in parts])
            return {key: tensor for tensors in split for key, tensor in tensors.items()}

        function = tf.function(signature, autograph=False)
        concrete = function.get_concrete_function(*tensor_specs.values())
        by_row = self.endpoint.by_row and all(
            field.spec.shape.rank and field.spec.shape[0] is None for field in inputs + outputs
        )
        return manifest.Signature(name, inputs, outputs, by_row), concrete


def _variant(spec: Any, narrow: bool, splits: tf.DType | None) -> Any:
    if nests.is_none(spec):
        return None
    dtype = tf.int32 if narrow and spec.dtype == tf.int64 else spec.dtype
    if isinstance(spec, tf.RaggedTensorSpec):
        splits = splits or spec.row_splits_dtype
        return tf.RaggedTensorSpec(spec.shape, dtype, spec.ragged_rank, splits)
    return type(spec)(spec.shape, dtype)


def _row_spec(spec: tf.TypeSpec) -> tf.TypeSpec:
    if isinstance(spec, tf.RaggedTensorSpec):
        depth = max(spec.ragged_rank - 1, 0)
        return tf.RaggedTensorSpec(spec.shape[1:], spec.dtype, depth, spec.row_splits_dtype)
    return type(spec)(spec.shape[1:], spec.dtype)


def _as_declared(value: Any, field: Field) -> Any:
    """A parsed feature, whose variable axes are all ragged, as the input that `field` declares."""
    depth = getattr(field.spec, "ragged_rank", 0)
    if getattr(value, "ragged_rank", 0) <= depth:
        return convert.conform(value, field.spec, field.name)
    inner = value
    for _ in range(depth):
        inner = inner.values
    dense = inner.to_tensor()
    # Padding would be served as real values, and would tie a row's result to its batch.
    unpadded = checks.assertion(
        tf.equal(tf.size(dense), tf.size(inner.flat_values)),
        f"Input `examples`: feature `{field.name}` is dense, so it must have one shape throughout.",
    )
    dense = tracing.after(unpadded, dense)
    return tf.RaggedTensor.from_nested_row_splits(
        dense, value.nested_row_splits[:depth], validate=False
    )
