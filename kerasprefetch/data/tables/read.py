"""Files of tables as datasets."""

import codecs
import copy
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pyarrow as pa
import tensorflow as tf

from kerasprefetch import _validation
from kerasprefetch.data import sources
from kerasprefetch.data.tables import arrow, cells, delimited, files, json_lines, layout, parquet
from kerasprefetch.data.tables import names as naming

_HELD_IN_MEMORY = 48 * 2**20

_Columns = dict[str, cells.TextColumn | cells.TypedColumn]


def read_table(
    path: sources.Path | Sequence[sources.Path],
    columns: Sequence[str | int] | Mapping[str, str | int] | None = None,
    *,
    batch_size: int | None = None,
    types: Mapping[str, Any] | None = None,
    defaults: Mapping[str, Any] | None = None,
    split: Mapping[str, str] | None = None,
    header: bool | None = None,
    names: Sequence[str] | None = None,
    skip_lines: int = 0,
    delimiter: str | None = None,
    quoted: bool | None = None,
    decimal: str = ".",
    encoding: str | None = None,
    stream: bool | None = None,
) -> tf.data.Dataset:
    """Reads CSV, TSV, JSON Lines or Parquet, plain or compressed, as a dataset of dicts.

    The files are read through once, now, in flat memory: every row is checked and counted, and a
    column's type follows from all of its cells. A fault is a `ValueError` that names the file, the
    line and the cause. In a delimited file, a column is `int64` or `float64` if all its cells are
    numbers, and `string` otherwise; `007`, `NA` and `null` are text.

    Args:
        path: A local file, folder or pattern, or a list of those, all in one format.
        columns: The columns to read, by position or by name, in any case; the result spells them
            as you do. A dict maps new names to those in the file.
        batch_size: Yield batches, in which list columns are ragged. Much faster than batching
            afterwards.
        types: The dtypes of some columns, such as `{"zip": tf.string}`.
        defaults: For each column that may have gaps, the value that stands for them. A gap is a
            null, an absent key, an empty cell, or a mark such as `NA` among numbers.
        split: For columns of a delimited file that hold lists, the separator of their items.
        header: Whether there is a header row. By default the first rows tell.
        names: Names for all the columns, in place of a header's. With neither, the columns are
            `column_0`, `column_1` and so on.
        skip_lines: The number of lines to pass over first. A plain title needs no help.
        delimiter: The character between cells. By default comma, semicolon, tab or `|`.
        quoted: Whether `"` encloses cells. By default it does, except in a tab-separated file that
            makes sense only without.
        decimal: The decimal mark, `"."` or `","`.
        encoding: By default UTF-8, UTF-16, UTF-32 or Windows-1252, as the bytes tell.
        stream: Whether to read the files anew each epoch, and not hold them in memory. By default,
            if they hold over 48 MB. A streamed table runs Python code, so it cannot run on the
            tf.data service and its iterators cannot be checkpointed: use `write_tfrecords` first.

    Returns:
        A dataset of known cardinality, in the order of the files.

    >>> _ = open("reviews.csv", "w").write("Text;Label\\nSuperb;1\\nNA;0\\n")
    >>> batch = next(iter(kp.data.read_table("reviews.csv", ["text", "label"], batch_size=2)))
    >>> batch["text"].numpy(), batch["label"].numpy()
    (array([b'Superb', b'NA'], dtype=object), array([1, 0]))
    """
    batch_size = _validation.optional_integer("batch_size", batch_size)
    _validation.one_of("decimal", decimal, (".", ","))
    _validation.one_of("stream", stream, (None, True, False))
    options = _layout_options(header, names, skip_lines, delimiter, quoted)
    paths = sources.find_files(path)
    readers = _readers(paths, naming.wanted(columns), _known_encoding(encoding), options)
    table = _Table(readers, _columns(readers, types, defaults, split, decimal))
    held = table.scan(0 if stream else _HELD_IN_MEMORY if stream is None else float("inf"))
    # tf.distribute may call this while it traces a function, where shapes would not be known.
    with tf.init_scope():
        tensors = arrow.to_tensors(table.empty() if held is None else held)
    if held is not None:
        return sources.declare_batched(
            sources.shard_by_element(arrow.slices(tensors, batch_size)), batch_size is not None
        )

    signature = tf.nest.map_structure(_any_number_of_rows, tensors)
    chunks = tf.data.Dataset.from_generator(
        lambda: map(arrow.to_tensors, table.stream(batch_size or 1)), output_signature=signature
    )
    dataset = chunks.prefetch(1).flat_map(lambda chunk: arrow.slices(chunk, batch_size))
    dataset = sources.with_cardinality(dataset, -(-table.rows // (batch_size or 1)))
    return sources.declare_batched(sources.shard_by_element(dataset), batch_size is not None)


class _Table:
    def __init__(self, readers: list[files.Reader], columns: _Columns) -> None:
        self.rows = 0
        self._readers, self._columns = readers, columns
        self._stamps = [_stamp(reader.path) for reader in readers]
        self._no_rows = {key: files.strings([]) for key in columns}

    def scan(self, limit: float) -> pa.Table | None:
        """Checks every row and settles the types. Gives the table if it is within `limit` bytes."""
        held: list[files.Chunk] = []
        size = 0
        for reader in self._readers:
            before = copy.deepcopy(self._columns), self.rows, size, len(held)
            while True:
                try:
                    for chunk in reader.chunks():
                        self._observe(chunk)
                        size += sum(array.nbytes for array in chunk.arrays.values())
                        held.append(chunk) if size < limit else held.clear()
                    break
                except files.Reread:
                    self._columns, self.rows, size = copy.deepcopy(before[0]), before[1], before[2]
                    # What a full `held` gave up cannot be had back.
                    limit = limit if len(held) >= before[3] else 0
                    del held[before[3] :]
        for column in self._columns.values():
            column.settle()
        return pa.concat_tables([self.empty(), *map(self._convert, held)]) if size < limit else None

    def empty(self) -> pa.Table:
        return self._convert(files.Chunk(self._no_rows, str))

    def stream(self, multiple: int) -> Iterator[pa.Table]:
        """The rows in pieces, all but the last of which hold a multiple of `multiple`."""
        pending = self.empty()
        for reader, stamp in zip(self._readers, self._stamps, strict=True):
            for chunk in reader.chunks():
                if _stamp(reader.path) != stamp:
                    break
                pending = pa.concat_tables([pending, self._convert(chunk)])
                if ready := len(pending) // multiple * multiple:
                    yield pending.slice(0, ready)
                    pending = pending.slice(ready)
            if _stamp(reader.path) != stamp:
                raise ValueError(f"{reader.path} has changed since `read_table` checked it.")
        if len(pending):
            yield pending

    def _observe(self, chunk: files.Chunk) -> None:
        for key, column in self._columns.items():
            array = chunk.arrays[key]
            column.observe(array, chunk.locate)
            self._no_rows[key] = pa.nulls(0, array.type)
        self.rows += len(array)

    def _convert(self, chunk: files.Chunk) -> pa.Table:
        columns = self._columns.items()
        return pa.table({key: c.convert(chunk.arrays[key], chunk.locate) for key, c in columns})


def _stamp(path: str) -> tuple[int, int]:
    status = os.stat(path)
    return status.st_size, status.st_mtime_ns


def _any_number_of_rows(part: Any) -> tf.TypeSpec:
    shape = [None, *part.shape[1:]]
    if isinstance(part, tf.RaggedTensor):
        return tf.RaggedTensorSpec(shape, part.dtype, part.ragged_rank)
    return tf.TensorSpec(shape, part.dtype)


def _readers(
    paths: list[str], wanted: naming.Wanted | None, encoding: str | None, options: layout.Options
) -> list[files.Reader]:
    readers: list[files.Reader] = []
    first_format = files.format_of(paths[0])
    for path in paths:
        if (found := files.format_of(path)) != first_format:
            raise ValueError(f"{path} is {found}, but {paths[0]} is {first_format}.")
        if found == "csv":
            readers.append(delimited.DelimitedReader(path, wanted, encoding, options))
        elif options.names or options.delimiter:
            raise ValueError(f"`names` and `delimiter` are for delimited files. {path} is {found}.")
        elif found == "jsonl":
            readers.append(json_lines.JsonLinesReader(path, wanted, encoding, options.skip_lines))
        else:
            readers.append(parquet.ParquetReader(path, wanted))
        if set(readers[-1].keys) != set(readers[0].keys):
            raise ValueError(
                f"{path} has the columns {readers[-1].keys}, but {paths[0]} has {readers[0].keys}. "
                "Name those to read with `columns`."
            )
    return readers


def _columns(
    readers: list[files.Reader], types: Any, defaults: Any, split: Any, decimal: str
) -> _Columns:
    keys = readers[0].keys
    asked = {key: _arrow_type(t) for key, t in naming.by_column("types", types, keys).items()}
    defaults = naming.by_column("defaults", defaults, keys)
    split = naming.by_column("split", split, keys)
    text_readers = [r for r in readers if isinstance(r, delimited.DelimitedReader)]
    if not all(text_readers and isinstance(mark, str) and mark for mark in split.values()):
        raise _validation.bad_argument("split", "separators for cells of a delimited file", split)
    if text_readers:
        semicolons = any(reader.layout.delimiter == ";" for reader in text_readers)
        return {
            k: cells.TextColumn(k, asked.get(k), defaults.get(k), split.get(k), decimal, semicolons)
            for k in keys
        }
    for reader in readers:
        if isinstance(reader, json_lines.JsonLinesReader):
            reader.as_text = [key for key, kind in asked.items() if kind == pa.large_string()]
    return {key: cells.TypedColumn(key, asked.get(key), defaults.get(key)) for key in keys}


def _arrow_type(dtype: Any) -> pa.DataType:
    try:
        dtype = tf.as_dtype({str: tf.string, int: tf.int64, float: tf.float64}.get(dtype, dtype))
        return (
            pa.large_string() if dtype == tf.string else pa.from_numpy_dtype(dtype.as_numpy_dtype)
        )
    except (TypeError, pa.ArrowException):
        expected = "a dict of string, integer, float or bool dtypes"
        raise _validation.bad_argument("types", expected, dtype) from None


def _known_encoding(encoding: Any) -> str | None:
    try:
        return None if encoding is None else codecs.lookup(encoding).name
    except (LookupError, TypeError):
        raise _validation.bad_argument("encoding", "the name of an encoding", encoding) from None


def _layout_options(
    header: Any, names: Any, skip_lines: Any, delimiter: Any, quoted: Any
) -> layout.Options:
    for name, value in (("header", header), ("quoted", quoted)):
        if value is not None and not isinstance(value, bool):
            raise _validation.bad_argument(name, "True, False or None", value)
    is_list = isinstance(names, list | tuple) and all(isinstance(name, str) for name in names)
    if names is not None and not (is_list and names):
        raise _validation.bad_argument("names", "a list of strings", names)
    is_mark = isinstance(delimiter, str) and len(delimiter) == 1 and delimiter not in '"\r\n'
    if delimiter is not None and not is_mark:
        raise _validation.bad_argument("delimiter", "one character", delimiter)
    skip_lines = _validation.integer("skip_lines", skip_lines, minimum=0)
    return layout.Options(header, names, skip_lines, delimiter, quoted)
