"""Parsing batches of records with stock ops. Every `spec` here describes one element."""

from collections.abc import Collection, Mapping
from typing import Any

import tensorflow as tf

from kerasprefetch._ops.padding import splits_of
from kerasprefetch._values import nests
from kerasprefetch.data import example_retyping
from kerasprefetch.data.example_format import layout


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
    features = {
        key: tf.io.RaggedFeature(dtype, row_splits_dtype=tf.int64)
        for key, dtype in layout.stored_dtypes(spec).items()
    }
    for name, part in layout.named_parts(spec):
        if name in feature_lists:
            if (
                isinstance(part, tf.SparseTensorSpec)
                or not part.shape.rank > 0
                or (layout.last_ragged_axis(part) > 1)
            ):
                raise ValueError(
                    f'Feature "{name}" is a feature list, so its spec needs an axis for the steps '
                    f"and at most one more variable axis. Received: {part}"
                )
            features.pop(layout.lengths_key(name, 1), None)
        elif layout.is_fixed(part) and part.shape.num_elements():
            stored, default = features[name].dtype, (defaults or {}).get(name)
            if default is not None:
                convert = tf.bitcast if part.dtype in layout.KEPT_AS_BITS else tf.cast
                default = convert(tf.constant(default, part.dtype), stored)
            features[name] = tf.io.FixedLenFeature(part.shape, stored, default)
    parsed = parse_features(records, features, origins, feature_lists)
    batch = [
        None if nests.is_none(part) else _Decoder(name, part, origins, validate).decode(parsed)
        for name, part in zip(layout.part_names(spec), tf.nest.flatten(spec), strict=True)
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
            keys = list(layout.features_of(self.name, self.part))
            return self._sparse(*(parsed[key] for key in keys))

        shape, last = self.part.shape, layout.last_ragged_axis(self.part)
        if layout.is_fixed(self.part) and not shape.num_elements():
            return tf.zeros([stored.nrows(), *shape], self.part.dtype)
        size = shape[last + 1 :].num_elements()
        if stored.ragged_rank == 1:
            lengths = [parsed[layout.lengths_key(self.name, axis)] for axis in range(1, last + 1)]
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
        if layout.is_fixed(self.part):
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
            key = layout.lengths_key(self.name, axis)
            complaint = f"does not match the row lengths in `{key}`"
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
        bounds = [
            tf.constant(size, tf.int64) if size is not None else most
            for size, most in zip(self.part.shape, largest, strict=True)
        ]
        inside = tf.reduce_all((positions >= 0) & (positions < tf.stack(bounds)), 1)
        self._check(lambda: stored.with_values(inside))
        positions = tf.concat([rows[:, None], self._once_checked(positions)], 1)
        shape = tf.stack([stored.nrows(), *bounds])
        return tf.SparseTensor(positions, self._cast(stored).values, shape)

    def _cast(self, stored: Any) -> Any:
        dtype = self.part.dtype
        if dtype == stored.dtype:
            return stored
        convert = tf.bitcast if dtype in layout.KEPT_AS_BITS else tf.cast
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
