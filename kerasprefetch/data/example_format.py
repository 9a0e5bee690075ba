"""How an element is laid out in a `tf.Example`: a stored format.

A part named `x` keeps its values, flattened, in the feature `x`. Each further axis `k` up to its
last variable one keeps its row lengths in `x_row_lengths_k`. A sparse part adds `x_indices` and
`x_dense_shape`. Integers and bools are int64 lists and floats are float lists, but float64 and
uint64 keep their bits in an int64 list, as nothing else in a `tf.Example` can hold them.

Every `spec` here describes one element, with no batch axis.
"""

import collections
import math
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import tensorflow as tf

from kerasprefetch._ops.padding import splits_of
from kerasprefetch._values import nests
from kerasprefetch.data import example_retyping

_KEPT_AS_BITS = (tf.float64, tf.uint64)
_LISTS = {tf.string: "bytes_list", tf.int64: "int64_list", tf.float32: "float_list"}


def part_names(spec: Any) -> list[str]:
    """The feature name of each part of `spec`, in the order of `tf.nest.flatten`.

    A name is the part's keys and positions joined by "/". A dict directly inside the outer tuple
    leaves out its position unless names would clash, so that records of `(inputs, label)` name
    their features after a model's inputs.
    """
    paths = list(_paths(spec))
    short = [p[1:] if list(map(type, p[:2])) == [int, str] else p for p in paths]
    names = ["/".join(map(str, path)) or "value" for path in short]
    return names if len(set(names)) == len(names) else ["/".join(map(str, p)) for p in paths]


def stored_dtypes(spec: Any) -> dict[str, tf.DType]:
    """Every feature that a record of `spec` has, with its type. Refuses what cannot be stored."""
    features = [
        feature for name, part in _parts(spec) for feature in _stored_dtypes(name, part).items()
    ]
    for key, count in collections.Counter(key for key, _ in features).items():
        if count > 1:
            raise ValueError(f'Two parts would both be stored as feature "{key}". Rename one.')
    return dict(features)


def encode(element: Any, spec: Any) -> dict[str, tf.Tensor]:
    """The features of one element, each a vector. Runs in a graph."""
    features = {}
    values = [value for value in tf.nest.flatten(element) if value is not None]
    for (name, part), value in zip(_parts(spec), values, strict=True):
        if isinstance(part, tf.SparseTensorSpec):
            vectors = [value.values, value.indices, value.dense_shape]
        else:
            ragged = isinstance(value, tf.RaggedTensor)
            vectors = [value.flat_values, *value.nested_row_lengths()] if ragged else [value]
            shape = tf.shape(vectors[0], tf.int64)
            for axis in range(1, _last_ragged_axis(part) + 2 - len(vectors)):
                vectors.append(tf.fill([tf.reduce_prod(shape[:axis])], shape[axis]))
        for (key, dtype), vector in zip(_stored_dtypes(name, part).items(), vectors, strict=True):
            convert = tf.bitcast if vector.dtype in _KEPT_AS_BITS else tf.cast
            features[key] = convert(tf.reshape(vector, [-1]), dtype)
    return features


def serialize(features: Mapping[str, Any], dtypes: Mapping[str, tf.DType]) -> bytes:
    """One record, from lists of the values that `encode` gives and from `stored_dtypes`."""
    example = tf.train.Example()
    stored = example.features.feature
    for key, values in features.items():
        target = getattr(stored[key], _LISTS[dtypes[key]])
        target.SetInParent()
        target.value.extend(values)
    return example.SerializeToString(deterministic=True)


def to_example(element: Any, spec: Any) -> bytes:
    """One element of eager tensors as a serialized `tf.Example`."""
    features = {key: value.numpy().tolist() for key, value in encode(element, spec).items()}
    return serialize(features, stored_dtypes(spec))


@tf.autograph.experimental.do_not_convert
def parse(
    records: tf.Tensor,
    spec: Any,
    *,
    origins: tf.Tensor | None = None,
    validate: bool = True,
    feature_lists: Collection[str] = (),
    defaults: Mapping[str, Any] | None = None,
) -> Any:
    """A vector of records as one batch, in which variable axes are ragged. Stock ops only.

    Args:
        records: Serialized `tf.Example` or `tf.SequenceExample` messages.
        spec: The nest of TypeSpecs of one element.
        origins: What an error calls each record. By default, its position in `records`.
        validate: Whether to check lengths and ranges, which records written from `spec` can skip.
        feature_lists: The parts that are feature lists of a `tf.SequenceExample`.
        defaults: For parts of a fixed shape, by name, what a record without the feature holds.
    """
    if origins is None:
        origins = "record " + tf.strings.as_string(tf.range(tf.size(records)))
    features = {key: tf.io.RaggedFeature(dtype, row_splits_dtype=tf.int64)
                for key, dtype in stored_dtypes(spec).items()}  # fmt: skip
    for name, part in _parts(spec):
        if name in feature_lists:
            if isinstance(part, tf.SparseTensorSpec) or not part.shape.rank > 0 or (
                _last_ragged_axis(part) > 1
            ):  # fmt: skip
                raise ValueError(
                    f'Feature "{name}" is a feature list, so its spec needs an axis for the steps '
                    f"and at most one more variable axis. Received: {part}"
                )
            features.pop(_lengths_key(name, 1), None)
        elif _is_fixed(part) and part.shape.num_elements():
            stored, default = features[name].dtype, (defaults or {}).get(name)
            if default is not None:
                convert = tf.bitcast if part.dtype in _KEPT_AS_BITS else tf.cast
                default = convert(tf.constant(default, part.dtype), stored)
            features[name] = tf.io.FixedLenFeature(part.shape, stored, default)
    parsed = parse_features(records, features, origins, feature_lists)
    batch = [
        None if nests.is_none(part) else _Decoder(name, part, origins, validate).decode(parsed)
        for name, part in zip(part_names(spec), tf.nest.flatten(spec), strict=True)
    ]
    return tf.nest.pack_sequence_as(spec, batch)


def well_formed(records: tf.Tensor, origins: tf.Tensor) -> tf.Tensor:
    """`records`, or an error that names the first that is not a protocol message.

    The parser of `tf.Example` quotes such a record without naming it, and Python cannot show the
    message unless it is UTF-8. That of `tf.SequenceExample` reads the same framing and names the
    record. Asked for a feature that none has, it skips all values.
    """
    records = example_retyping.keys_first(records)
    absent = {"kerasprefetch/absent": tf.io.FixedLenFeature([], tf.string, "")}
    context, _, _ = tf.io.parse_sequence_example(records, absent, example_names=origins)
    # An op whose outputs go unused would be optimized away, even as a control dependency.
    return records + context["kerasprefetch/absent"]


def parse_features(
    records: tf.Tensor,
    features: Mapping[str, Any],
    origins: tf.Tensor,
    feature_lists: Collection[str],
) -> dict[str, Any]:
    """Stock parsing of `tf.io` features, of which `feature_lists` are in a `tf.SequenceExample`."""
    lists = {key: feature for key, feature in features.items() if key in feature_lists}
    if not lists:
        return tf.io.parse_example(records, features, origins)
    context = {key: feature for key, feature in features.items() if key not in lists}
    parsed, steps, _ = tf.io.parse_sequence_example(records, context, lists, origins)
    return {**parsed, **steps}


def restore(element: Any, spec: Any) -> Any:
    """A row of a parsed batch, with no more ragged axes than `spec` has."""

    def lower(value: Any, ragged_rank: int) -> Any:
        if not isinstance(value, tf.RaggedTensor):
            return value
        if ragged_rank == 0:
            return value.to_tensor()
        return value.with_values(lower(value.values, ragged_rank - 1))

    def restore_part(value: Any, part: Any) -> Any:
        value = lower(value, getattr(part, "ragged_rank", 0))
        return tf.ensure_shape(value, part.shape) if isinstance(part, tf.TensorSpec) else value

    return tf.nest.map_structure(restore_part, element, spec, check_types=False)


def require(holds: tf.Tensor, origins: tf.Tensor, name: str, complaint: str) -> Any:
    """An assertion that names the first record of a batch for which `holds` is false."""
    culprit = tf.strings.reduce_join(tf.gather(origins, tf.where(~holds)[:1, 0]))
    message = tf.strings.join([culprit, f": feature `{name}` {complaint}"])
    return tf.debugging.Assert(tf.reduce_all(holds), [message])


class _Decoder:
    """Builds one part of a batch from its parsed features."""

    def __init__(self, name: str, part: Any, origins: tf.Tensor, validate: bool) -> None:
        self.name, self.part, self.origins, self.validate = name, part, origins, validate
        self.checks: list[Any] = []

    def decode(self, parsed: Mapping[str, Any]) -> Any:
        stored = parsed[self.name]
        if not isinstance(stored, tf.RaggedTensor):
            return self._cast(stored)
        if isinstance(self.part, tf.SparseTensorSpec):
            keys = list(_stored_dtypes(self.name, self.part))
            return self._sparse(*(parsed[key] for key in keys))

        shape, last = self.part.shape, _last_ragged_axis(self.part)
        if _is_fixed(self.part) and not shape.num_elements():
            return tf.zeros([stored.nrows(), *shape], self.part.dtype)
        size = shape[last + 1 :].num_elements()
        if stored.ragged_rank == 1:
            lengths = [parsed[_lengths_key(self.name, axis)] for axis in range(1, last + 1)]
        else:
            steps = stored.with_values(stored.values.row_lengths())
            self._check(lambda: steps % size == 0 if last else tf.equal(steps, size))
            lengths = [steps // size] if last else []
            stored = stored.merge_dims(1, 2)

        splits = stored.row_splits
        if size > 1:
            self._check(lambda: stored.row_lengths() % size == 0)
            splits //= size
        self._check_lengths(splits[1:] - splits[:-1], lengths)
        values = self._cast(stored).values
        values, splits, lengths = self._once_checked((values, splits, lengths))
        values = tf.reshape(values, [-1, *shape[last + 1 :]])
        if _is_fixed(self.part):
            return tf.reshape(values, [-1, *shape])
        for axis in range(last, 0, -1):
            rows = lengths[axis - 1]
            inner_splits = splits_of(rows.values)
            values, splits = self._partition(values, inner_splits, shape[axis]), rows.row_splits
        return self._partition(values, splits, shape[0])

    def _partition(self, values: Any, splits: tf.Tensor, length: int | None) -> tf.RaggedTensor:
        dtype = getattr(self.part, "row_splits_dtype", tf.int64)
        if length is None:
            return tf.RaggedTensor.from_row_splits(values, tf.cast(splits, dtype), validate=False)
        return tf.RaggedTensor.from_uniform_row_length(
            values, tf.constant(length, dtype), tf.size(splits, dtype) - 1, validate=False
        )

    def _check_lengths(self, counts: tf.Tensor, lengths: list[tf.RaggedTensor]) -> None:
        if not self.validate:
            return
        shape = self.part.shape
        for axis, rows in reversed(list(enumerate(lengths, 1))):
            sound = rows >= 0 if shape[axis] is None else tf.equal(rows, shape[axis])
            holds = tf.reduce_all(sound, 1) & tf.equal(tf.reduce_sum(rows, 1), counts)
            complaint = f"does not match the row lengths in `{_lengths_key(self.name, axis)}`"
            self.checks.append(require(holds, self.origins, self.name, complaint))
            counts = rows.row_lengths()
        if shape[0] is not None:
            self._check(lambda: tf.equal(counts, shape[0]))

    def _sparse(self, stored: Any, indices: Any, shapes: Any) -> tf.SparseTensor:
        rank, counts = self.part.shape.rank, stored.row_lengths()
        if rank == 1:
            # A bare list of values, as other programs write it, fills the first positions.
            bare = tf.equal(shapes.row_lengths(), 0) & tf.equal(indices.row_lengths(), 0)
            filled = tf.where(bare, counts, 0)
            indices = tf.concat([indices, tf.ragged.range(filled)], 1)
            shapes = tf.concat(
                [shapes, tf.ragged.range(filled, filled + tf.cast(bare, tf.int64))], 1
            )
        self._check(lambda: tf.equal(indices.row_lengths(), counts * rank))
        self._check(lambda: tf.equal(shapes.row_lengths(), rank))
        positions, sizes = (
            tf.reshape(flat, [-1, rank])
            for flat in self._once_checked((indices.values, shapes.values))
        )
        rows = stored.value_rowids()
        largest = tf.unstack(tf.maximum(tf.reduce_max(sizes, 0), 0), rank)
        bounds = [tf.constant(size, tf.int64) if size is not None else most
                  for size, most in zip(self.part.shape, largest, strict=True)]  # fmt: skip
        inside = tf.reduce_all((positions >= 0) & (positions < tf.stack(bounds)), 1)
        self._check(lambda: stored.with_values(inside))
        positions = tf.concat([rows[:, None], self._once_checked(positions)], 1)
        shape = tf.stack([stored.nrows(), *bounds])
        return tf.SparseTensor(positions, self._cast(stored).values, shape)

    def _cast(self, stored: Any) -> Any:
        dtype = self.part.dtype
        if dtype == stored.dtype:
            return stored
        convert = tf.bitcast if dtype in _KEPT_AS_BITS else tf.cast
        values = tf.ragged.map_flat_values(convert, stored, dtype)
        if convert is tf.cast and not dtype.is_floating:
            complaint = f"holds a value outside the range of {dtype.name}"
            self._check(lambda: tf.equal(tf.cast(values, tf.int64), stored), complaint)
        return self._once_checked(values)

    def _once_checked(self, nest: Any) -> Any:
        # Grappler drops a control dependency from a reshape that it merges, but not from this.
        with tf.control_dependencies(self.checks):
            return tf.nest.map_structure(tf.identity, nest, expand_composites=True)

    def _check(self, condition: Any, complaint: str | None = None) -> None:
        if self.validate:
            holds = condition()
            holds = tf.reduce_all(holds, list(range(1, holds.shape.rank)))
            complaint = complaint or f"does not fit the shape {self.part.shape}"
            self.checks.append(require(holds, self.origins, self.name, complaint))


def _paths(nest: Any) -> Iterator[tuple[str | int, ...]]:
    items: list[tuple[Any, Any]]
    if isinstance(nest, Mapping):
        if not all(isinstance(key, str) for key in nest):
            raise ValueError(f"Features need strings as names. Received: keys {list(nest)}")
        items = [(str(key), nest[key]) for key in sorted(nest)]
    elif isinstance(nest, tuple | list):
        items = list(zip(getattr(nest, "_fields", range(len(nest))), nest, strict=True))
    else:
        yield ()
        return
    for key, item in items:
        yield from ((key, *path) for path in _paths(item))


def _parts(spec: Any) -> list[tuple[str, Any]]:
    named = zip(part_names(spec), tf.nest.flatten(spec), strict=True)
    return [(name, part) for name, part in named if not nests.is_none(part)]


def _stored_dtypes(name: str, part: Any) -> dict[str, tf.DType]:
    if not isinstance(part, tf.TensorSpec | tf.RaggedTensorSpec | tf.SparseTensorSpec):
        raise ValueError(f'Part "{name}" must be dense, ragged or sparse. Received: {part}')
    if part.shape.rank is None:
        raise ValueError(f'Part "{name}" has no known rank. Give it one with `tf.ensure_shape`.')
    if part.dtype == tf.string:
        stored = tf.string
    elif part.dtype.is_integer or part.dtype.is_bool or part.dtype in _KEPT_AS_BITS:
        stored = tf.int64
    elif part.dtype.is_floating:
        stored = tf.float32
    else:
        raise ValueError(
            f'Part "{name}" must hold strings, integers, bools or floats. '
            f"Received: {part.dtype.name}"
        )
    if isinstance(part, tf.SparseTensorSpec):
        return {name: stored, f"{name}_indices": tf.int64, f"{name}_dense_shape": tf.int64}
    last = _last_ragged_axis(part)
    if not _is_fixed(part) and not math.prod(part.shape[last + 1 :]):
        raise ValueError(f'Part "{name}" has no values to count its rows by. Received: {part}')
    return {name: stored} | {_lengths_key(name, axis): tf.int64 for axis in range(1, last + 1)}


def _is_fixed(part: Any) -> bool:
    dense = not isinstance(part, tf.SparseTensorSpec) and not getattr(part, "ragged_rank", 0)
    return dense and part.shape.is_fully_defined()


def _last_ragged_axis(part: Any) -> int:
    variable = [axis for axis, size in enumerate(part.shape) if size is None]
    return max([getattr(part, "ragged_rank", 0), *variable])


def _lengths_key(name: str, axis: int) -> str:
    return f"{name}_row_lengths_{axis}"
