"""Arrow tables as datasets."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import tensorflow as tf

from kerasprefetch import _validation
from kerasprefetch.data import sources
from kerasprefetch.data.tables import names

MAX_DEPTH = 32

# Says where a row of an array came from, for an error message.
Locator = Callable[[int], str]


def from_arrow(
    table: Any,
    columns: Sequence[str | int] | Mapping[str, str | int] | None = None,
    *,
    batch_size: int | None = None,
    defaults: Mapping[str, Any] | None = None,
) -> tf.data.Dataset:
    """Makes a dataset of dicts, one a row, from a copy of an Arrow table.

    List columns become variable-length, fixed-size lists dense, and structs dicts. Dictionary
    columns give their values, and dates, times and durations the integers that Arrow stores. The
    dataset runs on the tf.data service if it is under 2 GB.

    Args:
        table: A `pyarrow.Table`, or what `pyarrow.table` takes, such as a pandas `DataFrame`.
        columns: The columns to keep, by name or position; a dict also renames them.
        batch_size: Yield batches, in which list columns are ragged.
        defaults: For each column that may have nulls, the value that stands for them. Any other
            null is an error.

    Returns:
        A dataset of known cardinality.

    >>> import pyarrow as pa
    >>> table = pa.table({"ids": [[3, 1], [], [4]]})
    >>> next(iter(kp.data.from_arrow(table, batch_size=3)))
    {'ids': <tf.RaggedTensor [[3, 1], [], [4]]>}
    """
    batch_size = _validation.optional_integer("batch_size", batch_size)
    try:
        table = table if isinstance(table, pa.Table) else pa.table(table)
    except (TypeError, ValueError, AttributeError) as error:
        raise _validation.bad_argument("table", "a `pyarrow.Table`", table) from error
    if not table.num_columns:
        raise _validation.bad_argument("table", "a table with a column", table)
    positions = names.select(table.column_names, names.wanted(columns), "`table`")
    fills = names.by_column("defaults", defaults, list(positions))
    arrays = {
        key: without_nulls(table.column(position), key, fills.get(key), "`table`, row {}".format)
        for key, position in positions.items()
    }
    return sources.shard_by_element(slices(to_tensors(pa.table(arrays)), batch_size))


@tf.autograph.experimental.do_not_convert
def slices(tensors: dict[str, Any], batch_size: int | None) -> tf.data.Dataset:
    """The rows of `tensors`, singly or in batches."""
    if batch_size is None:
        return tf.data.Dataset.from_tensor_slices(tensors)
    first = tf.nest.flatten(tensors)[0]
    rows = first.nrows() if isinstance(first, tf.RaggedTensor) else tf.shape(first, tf.int64)[0]
    return tf.data.Dataset.range(0, rows, batch_size).map(
        lambda start: tf.nest.map_structure(lambda part: part[start : start + batch_size], tensors)
    )


def to_tensors(table: pa.Table) -> dict[str, Any]:
    """The columns of a table that has no nulls."""
    return {name: _to_tensor(_whole(table[name]), name) for name in table.column_names}


def without_nulls(array: Any, name: str, default: Any, locate: Locator) -> pa.Array:
    """`array` in a plain type, with `default` for its nulls, or an error that names the first."""
    array = _whole(plain(array, name))
    if array.null_count and default is not None:
        try:
            if pa.types.is_null(array.type):
                array = pa.nulls(len(array), pa.scalar(default).type)
            filler = pa.array([default]).cast(array.type)
        except (pa.ArrowException, OverflowError) as error:
            expected = f'a value of type {array.type} for column "{name}"'
            raise _validation.bad_argument("defaults", expected, default) from error
        array = pc.fill_null(array, filler[0])
    row = _first_null(array)
    if row is not None and array[row].is_valid:
        raise ValueError(f'{locate(row)}: column "{name}" has a null inside its value.')
    if row is not None:
        raise ValueError(
            f'{locate(row)}: column "{name}" has no value. Say what stands for it with '
            f'defaults={{"{name}": ...}}, or leave the column out with `columns`.'
        )
    return array


def plain(array: Any, name: str) -> Any:
    """`array` with no dictionary, and with offsets that can pass 2 GB."""
    return array.cast(retyped(array.type, lambda leaf: _plain_leaf(leaf, name), name))


def retyped(kind: pa.DataType, leaf: Callable[[Any], Any], name: str, depth: int = 0) -> Any:
    """`kind` with `leaf` applied to the types inside its lists and structs."""
    if depth > MAX_DEPTH:
        raise ValueError(f'Column "{name}" is nested more than {MAX_DEPTH} deep.')
    if pa.types.is_struct(kind):
        return pa.struct([(f.name, retyped(f.type, leaf, name, depth + 1)) for f in kind])
    if pa.types.is_map(kind):
        kind = pa.list_(pa.struct([kind.key_field, kind.item_field]))
    if not _is_list(kind):
        return leaf(kind)
    inner = retyped(kind.value_type, leaf, name, depth + 1)
    fixed = pa.types.is_fixed_size_list(kind)
    return pa.list_(inner, kind.list_size) if fixed else pa.large_list(inner)


def _plain_leaf(kind: pa.DataType, name: str) -> pa.DataType:
    types = pa.types
    if types.is_dictionary(kind):
        return _plain_leaf(kind.value_type, name)
    if kind in (pa.string(), pa.large_string(), pa.string_view()):
        return pa.large_string()
    if kind in (pa.binary(), pa.large_binary(), pa.binary_view()) or types.is_fixed_size_binary(
        kind
    ):
        return pa.large_binary()
    if (types.is_primitive(kind) and not types.is_interval(kind)) or types.is_null(kind):
        return kind
    raise ValueError(
        f'Column "{name}" has the type {kind}, which no tensor can hold. Convert it, or leave it '
        "out with `columns`."
    )


def _is_list(kind: pa.DataType) -> bool:
    types = pa.types
    return types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind)


def _whole(array: Any) -> pa.Array:
    return array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array


def _first_null(array: pa.Array) -> int | None:
    if array.null_count:
        return pc.index(array.is_null(), True).as_py()
    if pa.types.is_struct(array.type):
        rows = [_first_null(field) for field in array.flatten()]
        return min((row for row in rows if row is not None), default=None)
    if _is_list(array.type) and (item := _first_null(array.flatten())) is not None:
        return int(np.searchsorted(_row_splits(array), item, side="right")) - 1
    return None


def _row_splits(array: pa.Array) -> np.ndarray:
    return np.concatenate([[0], np.cumsum(pc.list_value_length(array).to_numpy(), dtype=np.int64)])


def _to_tensor(array: pa.Array, name: str) -> Any:
    kind = array.type
    if pa.types.is_struct(kind):
        if not kind.num_fields:
            raise ValueError(f'Column "{name}" holds objects with nothing in them.')
        return {f.name: _to_tensor(a, name) for f, a in zip(kind, array.flatten(), strict=True)}
    if _is_list(kind):
        splits = _row_splits(array)

        def partition(values: Any) -> Any:
            if not pa.types.is_fixed_size_list(kind):
                return tf.RaggedTensor.from_row_splits(values, splits, validate=False)
            if isinstance(values, tf.RaggedTensor):
                return tf.RaggedTensor.from_uniform_row_length(values, kind.list_size, len(array))
            return tf.reshape(values, [len(array), kind.list_size, *values.shape[1:]])

        return tf.nest.map_structure(partition, _to_tensor(array.flatten(), name))
    if pa.types.is_temporal(kind):
        array = array.view(pa.int64() if kind.bit_width == 64 else pa.int32())
    elif not pa.types.is_primitive(kind) or pa.types.is_null(kind):
        # As bytes, text is not decoded only to be encoded again, and need not be valid.
        return tf.constant(array.cast(pa.large_binary()).to_numpy(zero_copy_only=False), tf.string)
    return tf.constant(array.to_numpy(zero_copy_only=False))
