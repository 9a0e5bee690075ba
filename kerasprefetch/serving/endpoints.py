"""What is exported, as one function with named inputs: a model, or a traced function."""

import dataclasses
import functools
import inspect
import itertools
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import keras
import tensorflow as tf

from kerasprefetch import _validation, specs, tracing
from kerasprefetch._compat import training as _compat
from kerasprefetch._values import lists, nests
from kerasprefetch.serving.fields import Field

_TEXT = tf.TensorSpec([None], tf.string, "text")
_MAX_GUESSED_INPUTS = 3
_MAX_SEARCHED = 1000


@dataclasses.dataclass(frozen=True)
class Endpoint:
    """A Python function to export.

    Attributes:
        fn: The function.
        signature: The nest of specs of each argument.
        inputs: The parts of `signature` that are not `None`, with their names.
        layers: The Keras layers that `fn` is known to call.
        output_names: Names for the outputs, if `fn` returns a list of as many.
        by_row: Whether inputs and outputs share a first axis, whose rows are independent.
    """

    fn: Callable[..., Any]
    signature: tuple[Any, ...]
    inputs: list[Field]
    layers: list[Any]
    output_names: Sequence[str] = ()
    by_row: bool = False

    def arguments(self, values: Sequence[Any]) -> tuple[Any, ...]:
        """The arguments of `fn`, from a value for each of `inputs`."""
        given = iter(values)
        flat = [None if nests.is_none(s) else next(given) for s in tf.nest.flatten(self.signature)]
        return tf.nest.pack_sequence_as(self.signature, flat)

    def named_outputs(self, outputs: Any) -> dict[str, Any]:
        """The parts of what `fn` returned, by the names that they are served under."""
        if isinstance(outputs, (list, tuple)) and not hasattr(outputs, "_fields"):
            if len(outputs) == 1:
                outputs = outputs[0]
            elif len(set(self.output_names)) == len(outputs):
                outputs = dict(zip(self.output_names, outputs, strict=True))
        parts = [(name, part) for name, part in _named(outputs, "output") if part is not None]
        kinds = (tf.Tensor, tf.RaggedTensor, tf.SparseTensor)
        if not parts or not all(isinstance(part, kinds) for _, part in parts):
            raise ValueError(
                f"An export must return dense, ragged or sparse tensors. Received: {outputs}"
            )
        if len(dict(parts)) < len(parts):
            raise ValueError(f"Two outputs have the same name: {[name for name, _ in parts]}")
        return dict(parts)


def _named(nest: Any, name: str, outermost: bool = True) -> Iterator[tuple[str, Any]]:
    """Each leaf in the order of `tf.nest`, named after the keys and positions that lead to it."""
    if isinstance(nest, Mapping) or hasattr(nest, "_fields"):
        items = sorted(nest.items()) if isinstance(nest, Mapping) else nest._asdict().items()
        for key, part in items:
            yield from _named(part, str(key) if outermost else f"{name}_{key}", False)
    elif isinstance(nest, (list, tuple)):
        for index, part in enumerate(nest):
            yield from _named(part, f"{name}_{index}", outermost)
    else:
        yield name, nest


def _fields(signature: Sequence[Any], names: Sequence[str]) -> list[Field]:
    fields = []
    for nest, argument in zip(signature, names, strict=True):
        for name, spec in _named(nest, argument):
            if nests.is_none(spec):
                continue
            composite = isinstance(spec, (tf.RaggedTensorSpec, tf.SparseTensorSpec))
            if not isinstance(spec, tf.TensorSpec) and not (composite and spec.shape.rank):
                raise ValueError(
                    f"Input `{name}` must be a dense tensor, or a ragged or sparse one of known "
                    f"rank. Received: {spec}"
                )
            fields.append(Field(getattr(spec, "name", None) or name, spec))
    return fields


def _layers_in(*objects: Any) -> list[Any]:
    outer = [item for item in objects if isinstance(item, keras.layers.Layer)]
    inner = itertools.chain.from_iterable(map(_compat.layers_of, outer))
    return list({id(layer): layer for layer in inner}.values())


def layers_used_by(fn: Any) -> list[Any]:
    """The layers that `fn` is, is a method of, or reaches through names and containers."""
    reached, seen = [fn], {id(fn)}
    for item in itertools.islice(reached, _MAX_SEARCHED):
        for part in _referred_to(item):
            if id(part) not in seen and not lists.is_scalar(part):
                seen.add(id(part))
                reached.append(part)
    return _layers_in(*reached)


def _referred_to(item: Any) -> Iterable[Any]:
    if isinstance(item, Mapping | list | tuple):
        return itertools.islice(item.values() if isinstance(item, Mapping) else item, _MAX_SEARCHED)
    if isinstance(item, functools.partial):
        return item.func, item.args, item.keywords
    if inspect.ismethod(item):
        return item.__self__, item.__func__
    if inspect.isfunction(item):
        try:
            scope = inspect.getclosurevars(item)
        except ValueError:
            return ()
        return *scope.nonlocals.values(), *scope.globals.values(), item.__defaults__
    if isinstance(item, tracing.Traced):
        return (item.python_function,)
    return ()


def of_function(traced: tracing.Traced) -> Endpoint:
    """The endpoint of what `kp.trace` returned."""
    fn, signature = traced.python_function, traced.input_signature
    return Endpoint(fn, signature, _fields(signature, traced.argument_names), layers_used_by(fn))


def of_model(model: Any, preprocess: Any, input_spec: Any) -> Endpoint:
    """The endpoint that runs `preprocess` and then `model`, as in `predict`."""
    before = list(preprocess) if isinstance(preprocess, (list, tuple)) else [preprocess]
    before = [] if preprocess is None else before
    if not all(map(callable, before)):
        expected = "a layer, a model, a function or a list of them"
        raise _validation.bad_argument("preprocess", expected, preprocess)
    if not model.built:
        raise ValueError(f'Model "{model.name}" is not built. Train it or call it before export.')
    steps = [*before, *_unchained(model)]

    @tf.autograph.experimental.do_not_convert
    def predict(*arguments: Any) -> Any:
        for step in steps:
            options = {"training": False} if isinstance(step, keras.layers.Layer) else {}
            arguments = (step(*arguments, **options),)
        return arguments[0]

    signature, inputs = _inputs_of(steps[0], input_spec, predict if not before else None)
    layers = _layers_in(model, *itertools.chain.from_iterable(map(layers_used_by, before)))
    output_names = getattr(model, "output_names", None) or ()
    return Endpoint(predict, signature, inputs, layers, output_names, by_row=True)


def _unchained(model: Any) -> list[Any]:
    """`[model]`, or its layers if it is a `Sequential` that misdeclares its first model's input.

    `Sequential([preprocessing, model])` gets a dense float32 input, whatever `preprocessing` takes.
    """
    own = specs.declared_inputs(model) if isinstance(model, keras.Sequential) else None
    if own is None or specs.declared_inputs(model.layers[0]) is None:
        return [model]
    default = tf.TensorSpec([None, *own.shape[1:]], keras.config.floatx())
    misdeclared = specs.spec_of(own) == default != specs.spec_of(model.layers[0])
    return model.layers if misdeclared else [model]


def _inputs_of(first: Any, input_spec: Any, predict: Any) -> tuple[tuple[Any, ...], list[Field]]:
    """The signature and named inputs of the first step. `predict` is given if that is the model."""
    if isinstance(first, tracing.Traced) and input_spec is None:
        return first.input_signature, of_function(first).inputs
    declared = specs.declared_inputs(first)
    if input_spec is not None:
        spec = specs.spec_of(input_spec)
    elif declared is not None or getattr(first, "call_spec", None) is not None:
        spec = specs.spec_of(first)
    elif predict is None:
        spec = _TEXT
    else:
        spec = _guess_spec(first, predict)

    signature = tracing.signature_of([spec])
    inputs = _fields(signature, tracing.argument_names(first, 1))
    parts = tf.nest.flatten(declared)
    named = isinstance(spec, Mapping) or getattr(spec, "name", None)
    if declared is not None and not named and len(parts) == len(inputs):
        inputs = [Field(part.name, field.spec) for part, field in zip(parts, inputs, strict=True)]
    return signature, inputs


def _guess_spec(model: Any, predict: Callable[..., Any]) -> Any:
    """The inputs of a subclass of `keras.Model`, of which Keras remembers the shapes alone."""
    advice = "Pass `input_spec`, an example batch or its specs."
    shapes = (model.get_build_config() or {}).get("input_shape")
    found: list[Any] = []
    nest = shapes and keras.tree.map_shape_structure(tf.TensorShape, shapes)
    flat = tf.nest.flatten(nest) if shapes else []
    if 0 < len(flat) <= _MAX_GUESSED_INPUTS:
        for dtypes in itertools.product([tf.float32, tf.int64, tf.string], repeat=len(flat)):
            if any(all(map(_covers, known, dtypes)) for known, _ in found):
                continue
            spec = tf.nest.pack_sequence_as(nest, list(map(_spec_with, flat, dtypes)))
            if _accepts(predict, spec):
                found.append((dtypes, spec))
    if len(found) != 1:
        raise ValueError(f'Cannot tell what inputs model "{model.name}" takes. {advice}')
    spec = found[0][1]
    warnings.warn(
        f'Model "{model.name}" does not declare its inputs, so it is exported for {spec}. '
        f"If that is not what it takes: {advice}",
        stacklevel=5,
    )
    return spec


def _covers(known: tf.DType, other: tf.DType) -> bool:
    # A layer that takes floats takes integers too, by casting them.
    return known == other or (known.is_floating and other.is_integer)


def _spec_with(shape: tf.TensorShape, dtype: tf.DType) -> tf.TypeSpec:
    ragged_axes = [axis for axis, size in enumerate(shape) if axis and size is None]
    if ragged_axes:
        return tf.RaggedTensorSpec([None, *shape[1:]], dtype, max(ragged_axes))
    return tf.TensorSpec([None, *shape[1:]], dtype)


def _accepts(predict: Callable[..., Any], spec: Any) -> bool:
    try:
        graph = tf.function(predict, autograph=False).get_concrete_function(spec).graph
    except (AttributeError, NotImplementedError, TypeError, ValueError):
        return False
    # A cast from or to strings traces, and then fails when it runs.
    casts = [op for op in graph.get_operations() if op.type == "Cast"]
    return all(tf.string not in (op.inputs[0].dtype, op.outputs[0].dtype) for op in casts)
