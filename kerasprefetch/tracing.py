"""Functions traced once for every batch size and length, and the order in which ops run."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from kerasprefetch import _validation, specs
from kerasprefetch._compat import graphs as _compat
from kerasprefetch._values import convert, nests


class Traced:
    """A `tf.function` with one signature, that converts its arguments. `trace` makes it.

    Attributes:
        python_function: The function that was traced.
        input_signature: The nest of specs of each argument.
        argument_names: The name of each argument.
        function: The `tf.function` itself, for `tf.saved_model.save`.
    """

    def __init__(self, fn: Callable[..., Any], input_signature: tuple[Any, ...]) -> None:
        self.python_function = fn
        self.input_signature = input_signature
        self.argument_names = argument_names(fn, len(input_signature))

        def traced(*args: Any) -> Any:
            return fn(*args)

        # `tf.function` names its inputs after the parameters, and binds keywords by them.
        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        self._signature = inspect.Signature(
            [inspect.Parameter(name, kind) for name in self.argument_names]
        )
        traced.__signature__ = self._signature  # type: ignore[attr-defined]
        self.function = tf.function(traced, input_signature=input_signature)
        self.function.get_concrete_function()

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Converts the arguments to the signature, and runs the one trace."""
        given = self._signature.bind(*args, **kwargs).args
        parts = zip(given, self.input_signature, self.argument_names, strict=True)
        return self.function(*(convert.conform_nest(*part) for part in parts))

    def get_concrete_function(self, *args: Any, **kwargs: Any) -> Any:
        """The one trace, as `tf.function.get_concrete_function` gives it."""
        return self.function.get_concrete_function(*args, **kwargs)

    def experimental_get_tracing_count(self) -> int:
        """How often the function has been traced."""
        return self.function.experimental_get_tracing_count()


def argument_names(fn: Callable[..., Any], count: int) -> tuple[str, ...]:
    """The names of the first `count` parameters of `fn`, which must need no more."""
    # A Keras layer takes `*args`, and hands them to `call`.
    target = fn.call if hasattr(fn, "built") and hasattr(fn, "call") else fn
    try:
        signature = inspect.signature(target)
    except ValueError:
        return tuple(f"input_{index}" for index in range(count))
    try:
        bound = signature.bind(*range(count)).arguments
    except TypeError as error:
        raise ValueError(
            f"There must be one example or spec for each argument of `fn{signature}`. "
            f"Received {count}: {error}"
        ) from None
    named = {index: name for name, index in bound.items() if isinstance(index, int)}
    return tuple(named.get(index, f"input_{index}") for index in range(count))


def trace(fn: Callable[..., Any], *examples_or_specs: Any) -> Traced:
    """Traces `fn` once, for every batch size and length.

    The result takes nested lists, arrays and tensors, and converts them to the signature: lists
    and dense or sparse rows become ragged, and row splits and integers change width. `kp.export`
    saves it by itself, or together with a model.

    Args:
        fn: A function, a layer or a model.
        *examples_or_specs: For each argument, an example or a nest of TypeSpecs: see `spec_of`.
            A model that declares its inputs needs none.

    Returns:
        A callable that also has `get_concrete_function` and `experimental_get_tracing_count`.

    >>> total = kp.trace(lambda rows: tf.reduce_sum(rows, axis=1), [[1, 2], [3]])
    >>> total([[1], [], [2, 3, 4]]).numpy().tolist(), total([[5]]).numpy().tolist()
    ([1, 0, 9], [5])
    >>> total.experimental_get_tracing_count()
    1
    """
    if not callable(fn):
        raise _validation.bad_argument("fn", "a function, a layer or a model", fn)
    if not examples_or_specs and hasattr(fn, "layers"):
        examples_or_specs = (fn,)
    return Traced(fn, signature_of(examples_or_specs))


def signature_of(examples_or_specs: Sequence[Any]) -> tuple[Any, ...]:
    """An `input_signature` for `tf.function`, which takes no bare `None`."""
    nest = specs.spec_of(tuple(examples_or_specs))
    return tf.nest.map_structure(lambda spec: nests.NONE_SPEC if spec is None else spec, nest)


def after(dependencies: Any, value: Any) -> Any:
    """`value`, read only once `dependencies` have run.

    In a graph, an op waits only for its inputs. Ops that use the result wait for `dependencies`
    too. Eagerly, everything has run already, and the result equals `value`.

    Args:
        dependencies: A nest of ops, of dense, ragged and sparse tensors, and of `None`.
        value: A nest of dense, ragged and sparse tensors, variables and `None`. A variable is
            read after the dependencies.

    Returns:
        The same nest, with tensors instead of variables.

    >>> @tf.function
    ... def look_up(table, ids):
    ...     check = tf.debugging.assert_less(ids, tf.size(table), "unknown id")
    ...     return tf.gather(table, kp.after(check, ids))
    >>> look_up(tf.constant([10, 20]), tf.ragged.constant([[1], [], [0, 1]]))
    <tf.RaggedTensor [[20], [], [10, 20]]>
    """
    waits = []
    for part in tf.nest.flatten(dependencies):
        if isinstance(part, tf.Variable):
            # In a graph, `assign` returns a variable whose `op` is the assignment.
            waits.append(getattr(part, "op", None))
        elif part is None or isinstance(part, tf.Operation) or tf.is_tensor(part):
            waits.extend(tf.nest.flatten(part, expand_composites=True))
        else:
            raise _validation.bad_argument("dependencies", "a nest of ops and tensors", part)
    with tf.control_dependencies([wait for wait in waits if wait is not None]):
        return tf.nest.map_structure(_read, value)


def _read(part: Any) -> Any:
    if part is None:
        return None
    if isinstance(part, tf.Variable):
        return tf.identity(part)
    result = tf.nest.map_structure(tf.identity, part, expand_composites=True)
    return _compat.copy_keras_mask(part, result)
