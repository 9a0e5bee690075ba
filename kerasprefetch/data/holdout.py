"""Dividing a dataset into a training part and a held-out part, by the content of each row."""

import numbers
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from kerasprefetch import _validation
from kerasprefetch._compat import lineage, transforms
from kerasprefetch._values import batches
from kerasprefetch.data import sources
from kerasprefetch.data.batching import elements

Key = str | int | Sequence[str | int] | Callable[..., Any] | None

_HASH_RANGE = 2**53
_MAKE_BATCHES = {"Batch", "ParallelBatch", "PaddedBatch", "Rebatch", "GroupByWindow"}
_MAKE_ROWS = {"Unbatch", "TensorSlice", "SparseTensorSlice"}
_MAKE_ANYTHING = {"FlatMap", "Interleave", "ParallelInterleave", "GroupByReducer"}


def hold_out(
    dataset: tf.data.Dataset,
    fraction: float,
    *,
    key: Key = None,
    seed: int = 0,
    batched: bool | None = None,
) -> tuple[tf.data.Dataset, tf.data.Dataset]:
    """Divides the rows of a dataset in two, so that no row is ever in both parts.

    A hash of its content decides where a row goes. The division is therefore the same in every
    epoch and every process, however the rows are shuffled, batched or padded, and equal rows stay
    together. `shuffle` followed by `take` and `skip` does not have this property.

    Args:
        dataset: Single rows, or batches of rows, made of dense, ragged, sparse and `None` parts.
        fraction: The probability that a row is held out, between 0 and 1.
        key: What to hash in place of the whole row, so that rows with equal keys stay together:
            a dict key (at any depth), a tuple index, a list of those, or a function that is called
            as by `dataset.map`.
        seed: Another seed gives another division.
        batched: Whether the elements are batches, which are then divided row by row. By default
            they are if the pipeline has a batching step, such as `batch` or a reader's
            `batch_size`. If the pipeline does not tell, as with a generator, each element is taken
            for one row and there is a warning.

    Returns:
        `(train, held)`, both of unknown cardinality. Each reads all of `dataset`. Batches become
        smaller, and those left empty are dropped.

    >>> rows = tf.data.Dataset.range(1000).shuffle(1000).batch(64)
    >>> train, held = kp.data.hold_out(rows, 0.1)
    >>> train, held = (set(part.unbatch().as_numpy_iterator()) for part in (train, held))
    >>> len(train | held), len(train & held)
    (1000, 0)
    """
    if not isinstance(fraction, numbers.Real) or not 0 < float(fraction) < 1:
        raise _validation.bad_argument("fraction", "a number between 0 and 1", fraction)
    seed = _validation.integer("seed", seed, minimum=0)
    _validation.one_of("batched", batched, (None, True, False))
    elements.check_parts("hold_out", dataset, bool(batched))
    if batched is None and (batched := _holds_batches(dataset)) is None:
        warnings.warn(
            "`hold_out` cannot tell whether the elements of `dataset` are rows or batches, and "
            "takes each for one row. Give batched=False to confirm that, or batched=True.",
            stacklevel=2,
        )
    select = _selector(key, dataset.element_spec)

    def is_held(element: Any) -> tf.Tensor:
        parts = elements.parts(select(element))
        if not batched:
            parts = [_batch_of_one(part) for part in parts]
        if not parts or any(part.shape.rank == 0 for part in parts):
            raise _validation.bad_argument("key", "something with a value for each row", key)
        hashes = batches.row_hashes(parts)
        salted = tf.stack([hashes, tf.ones_like(hashes) * (seed % 2**63)], axis=1)
        draws = tf.bitcast(tf.fingerprint(salted), tf.int64) % _HASH_RANGE
        return draws < int(float(fraction) * _HASH_RANGE)

    def side(held: bool) -> tf.data.Dataset:
        @tf.autograph.experimental.do_not_convert
        def keeps_row(*parts: Any) -> tf.Tensor:
            element = parts if type(dataset.element_spec) is tuple else parts[0]
            return tf.equal(is_held(element)[0], held)

        def own_rows(batch: Any) -> Any:
            return batches.take(batch, tf.where(tf.equal(is_held(batch), held))[:, 0])

        if not batched:
            return sources.declare_batched(dataset.filter(keeps_row), False)
        return sources.declare_batched(transforms.light_map(dataset, own_rows).filter(_any), True)

    return side(False), side(True)


@tf.autograph.experimental.do_not_convert
def _any(*batch: Any) -> tf.Tensor:
    return batches.count(batch) > 0


def _holds_batches(dataset: tf.data.Dataset) -> bool | None:
    """Whether the elements are batches, from how they were made. `None` if that does not tell."""
    shapes = [getattr(part, "shape", None) for part in elements.parts(dataset.element_spec)]
    if any(shape is not None and shape.rank == 0 for shape in shapes):
        return False
    if (declared := sources.declared_batched(dataset)) is not None:
        return declared
    step = lineage.step(dataset)
    if step in _MAKE_BATCHES | _MAKE_ROWS:
        return step in _MAKE_BATCHES
    if step in _MAKE_ANYTHING:
        return None
    answers = {_holds_batches(source) for source in lineage.inputs(dataset)}
    return answers.pop() if len(answers) == 1 else None


def _selector(key: Key, spec: Any) -> Callable[[Any], Any]:
    """A function that gives what to hash of an element."""
    if key is None:
        return lambda element: element
    if callable(key):
        converted = tf.function(key)  # As in `dataset.map`, it may use Python's `if`.
        return lambda element: converted(*element) if type(spec) is tuple else converted(element)
    keys: list[Any] = list(key) if isinstance(key, list | tuple) else [key]
    for each in keys:
        if not isinstance(each, str | int) or len(_find(each, spec)) != 1:
            names = ", ".join(elements.named_parts(spec))
            raise _validation.bad_argument("key", f"a function, or name one of {names}", key)
    return lambda element: [_find(each, element) for each in keys]


def _find(key: str | int, nest: Any) -> list[Any]:
    children = elements.children(nest)
    if key in children:
        return [children[key]]
    return [found for child in children.values() for found in _find(key, child)]


def _batch_of_one(part: Any) -> Any:
    """A row as `ragged_batch` would give it, so that it has the same hash alone as in a batch."""
    if isinstance(part, tf.SparseTensor):
        return tf.sparse.expand_dims(part, 0)
    axes = elements.variable_axes(part)
    if not axes and not isinstance(part, tf.RaggedTensor):
        return part[None]
    values = elements.ragged_where_variable(part)
    return tf.RaggedTensor.from_row_starts(values, tf.zeros([1], tf.int64), validate=False)
