"""Traces an endpoint into a graph that runs without Python, or says which layer prevents it."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import tensorflow as tf

from kerasprefetch._compat import graphs as _compat
from kerasprefetch._values import nests
from kerasprefetch.serving.endpoints import Endpoint

_CALLBACKS = ("PyFunc", "PyFuncStateless", "EagerPyFunc")
_MAX_NAMES_IN_SCOPE = 8
_SYMBOLIC = (AttributeError, NotImplementedError, TypeError, ValueError)


def trace(endpoint: Endpoint) -> Any:
    """The concrete function of `endpoint`, which holds no Python callback and no XLA."""
    try:
        function = _trace(endpoint)
    except _SYMBOLIC as error:
        layer = _layer_that_raises(endpoint)
        if layer is None:
            raise
        raise ValueError(f"Cannot export: {_title(layer)} fails in a graph. {error}") from error
    obstacles = _obstacles(function.graph)
    if obstacles:
        culprits = _layers_that_add(endpoint)
        place = " and ".join(map(_title, culprits)) or f"the op `{next(iter(obstacles))}`"
        raise ValueError(
            f"Cannot export: {place} needs {' and '.join(sorted(set(obstacles.values())))}, which "
            "a server does not have. Write it with plain TensorFlow ops, or do that step before "
            "the request."
        )
    return function


def _title(layer: Any) -> str:
    return f'layer "{layer.name}" ({type(layer).__name__})'


def _trace(endpoint: Endpoint) -> Any:
    # The scope shows in the errors of stock ops, which cannot be given a message.
    stems = [field.stem for field in endpoint.inputs]
    scope = f"input_{'_or_'.join(stems)}" if 0 < len(stems) <= _MAX_NAMES_IN_SCOPE else "inputs"

    def model(*arguments: Any) -> Any:
        with tf.name_scope(scope):
            outputs = endpoint.fn(*arguments)
        _finish(endpoint, arguments)
        return outputs

    return tf.function(model, input_signature=endpoint.signature).get_concrete_function()


@tf.autograph.experimental.do_not_convert
def _finish(endpoint: Endpoint, arguments: Any) -> None:
    """Makes each assertion in the graph so far name the inputs that its condition comes from."""
    values = [value for value in tf.nest.flatten(arguments) if value is not None]
    origins: dict[tf.Operation, set[str]] = {
        tensor.op: {field.name}
        for field, value in zip(endpoint.inputs, values, strict=True)
        for tensor in nests.flatten(value)
    }
    for op in tf.compat.v1.get_default_graph().get_operations():
        names = origins.setdefault(op, set())
        names.update(*(origins.get(tensor.op, ()) for tensor in op.inputs))
        if op.type == "IdentityN":
            _compat.drop_custom_gradient(op)
        elif op.type == "Assert" and names and op.inputs[1].dtype == tf.string:
            prefix = f"Input {' or '.join(f'`{name}`' for name in sorted(names))}: "
            _compat.replace_input(op, 1, tf.strings.join([prefix, op.inputs[1]]))


def _obstacles(graph: tf.Graph) -> dict[str, str]:
    """For each op of `graph` that needs Python or XLA, itself or in a function, which of them."""
    definition = graph.as_graph_def()
    functions = {function.signature.name: function for function in definition.library.function}
    known: dict[str, str] = {}

    def of_function(name: str) -> str:
        if name not in known and name in functions:
            known[name] = ""
            known[name] = max(map(of_node, functions[name].node_def), default="")
        return known.get(name, "")

    def of_node(node: Any) -> str:
        if node.op in _CALLBACKS:
            return "Python"
        compiled = "_XlaMustCompile" in node.attr and node.attr["_XlaMustCompile"].b
        if compiled or node.op.startswith(("Xla", "_Xla")):
            return "XLA"
        called = [f.name for value in node.attr.values() for f in (value.func, *value.list.func)]
        return max(map(of_function, [node.op, *called]))

    return {node.name: need for node in definition.node if (need := of_node(node))}


@contextlib.contextmanager
def _watching(layers: list[Any], watch: Callable[[Any], Any]) -> Iterator[None]:
    """Runs each layer's `call` inside the context `watch(layer)`. Op names do not tell the layer:
    the scope "dense_1" may be the second use of "dense".
    """
    own = [vars(layer).get("call") for layer in layers]
    for layer in layers:
        vars(layer)["call"] = watch(layer)(layer.call)
    try:
        yield
    finally:
        for layer, call in zip(layers, own, strict=True):
            del vars(layer)["call"]
            if call is not None:
                vars(layer)["call"] = call


def _layer_that_raises(endpoint: Endpoint) -> Any:
    failed = []

    @contextlib.contextmanager
    def watch(layer: Any) -> Iterator[None]:
        try:
            yield
        except _SYMBOLIC:
            failed.append(layer)
            raise

    with _watching(endpoint.layers, watch), contextlib.suppress(*_SYMBOLIC):
        _trace(endpoint)
    return failed[0] if failed else None


def _layers_that_add(endpoint: Endpoint) -> list[Any]:
    """The innermost layers whose ops need Python or XLA."""
    culprits: dict[Any, Any] = {}

    @contextlib.contextmanager
    def watch(layer: Any) -> Iterator[None]:
        graph = tf.compat.v1.get_default_graph()
        before = set(_obstacles(graph))
        yield
        for name in set(_obstacles(graph)) - before:
            culprits.setdefault((id(graph), name), layer)

    with _watching(endpoint.layers, watch):
        _trace(endpoint)
    return list({id(layer): layer for layer in culprits.values()}.values())
