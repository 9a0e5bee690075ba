"""Files of tables as datasets."""

from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa
import tensorflow as tf

from kerasprefetch import _validation
from kerasprefetch.data import sources
from kerasprefetch.data.tables import (
    cells,
    delimited,
    fasttext,
    files,
    gaps,
    json_lines,
    layout,
    parquet,
    partitions,
    splitting,
    table,
    text,
    typed,
)
from kerasprefetch.data.tables import names as naming
from kerasprefetch.data.tables.request import Request


def read_table(
    path: sources.Path | Sequence[sources.Path],
    columns: Sequence[str | int] | Mapping[str, str | int] | None = None,
    *,
    label: str | Sequence[str] | None = None,
    batch_size: int | None = None,
    shuffle_buffer: int = 0,
    seed: int | None = None,
    types: Mapping[Any, Any] | None = None,
    defaults: Any = None,
    split: Mapping[Any, str] | None = None,
    header: bool | None = None,
    names: Sequence[str] | None = None,
    skip_lines: int = 0,
    delimiter: str | None = None,
    quoted: bool | None = None,
    decimal: str = ".",
    thousands: str | None = None,
    encoding: str | None = None,
    stream: bool | None = None,
) -> tf.data.Dataset:
    """Reads CSV, TSV, JSON Lines, Parquet or fastText files, plain or compressed, as dicts.

    The call reads the files through once, in constant memory. It checks and counts every row, and
    finds each column's type from all of its cells. A fault is a `ValueError` that names the file,
    the line and the cause, and a guess that could be wrong gives a warning. In a delimited file, a
    column is `int64` or `float64` if all its cells are numbers, and `string` otherwise.

    Args:
        path: A file, folder or pattern on any of TensorFlow's file systems, or a list of those,
            all in one format. Subfolders with names such as `day=3` add a column `day`.
        columns: The columns to read, by position or by name in any letter case; the result spells
            them as you do. A dict maps new names to those in the file.
        label: A column to yield separately, as in `(features, label)`, which is what `fit` takes.
            A list of columns gives a dict of labels.
        batch_size: Yields batches, in which list columns are ragged. This is much faster than
            batching afterwards.
        shuffle_buffer: Shuffles anew in each epoch, among at least this many rows. Files, and the
            row groups of Parquet files, are also taken in a new order.
        seed: Makes the shuffle repeatable.
        types: The dtypes of some columns, such as `{"zip": tf.string, "clicked": tf.bool}`.
        defaults: What stands for a gap: a null, an absent key or column, an empty cell, or a mark
            such as `NA` among numbers. Give a dict whose keys are columns, tuples of columns or
            types, such as `{"age": -1, str: ""}`, or one value for all columns of its type.
        split: For columns of a delimited file that hold lists, the separator of their items. The
            lists may be in brackets, as pandas writes them.
        header: Whether there is a header row. By default the names that you ask for tell, or else
            the first rows.
        names: Names for all the columns, in place of a header's. With neither, the columns are
            `column_0`, `column_1` and so on.
        skip_lines: The number of lines to skip first. A plain title is skipped without it.
        delimiter: The character between cells. By default it is a comma, semicolon, tab or `|`.
        quoted: Whether `"` encloses cells. By default it does, except in a tab-separated file that
            makes sense only without.
        decimal: The decimal mark, `"."` or `","`.
        thousands: The mark that groups thousands, if any: `","`, `"."`, `" "` or `"'"`.
        encoding: By default UTF-8, UTF-16 or UTF-32, or with a warning Windows-1252.
        stream: Whether to read the files again in each epoch instead of holding them in memory. By
            default that is done if the columns take over 48 MB. A streamed table runs Python code,
            so it cannot run on the tf.data service and its iterators cannot be checkpointed; for
            those, convert it with `write_tfrecords`.

    Returns:
        A dataset of known cardinality.

    >>> _ = open("reviews.csv", "w").write("Text;Label\\nSuperb;1\\nNA;0\\n")
    >>> rows = kp.data.read_table("reviews.csv", ["text", "label"], label="label", batch_size=2)
    >>> features, labels = next(iter(rows))
    >>> features["text"].numpy(), labels.numpy()
    (array([b'Superb', b'NA'], dtype=object), array([1, 0]))
    """
    request = Request(columns, label, batch_size, shuffle_buffer, seed, stream, types, defaults)
    _validation.one_of("decimal", decimal, (".", ","))
    _validation.one_of("thousands", thousands, (None, ",", ".", " ", "'"))
    if thousands == decimal == ",":
        raise _validation.bad_argument("thousands", "another mark than `decimal`", thousands)
    separators = naming.settings("split", split)
    mentioned = request.mentioned | set(map(naming.fold, separators))
    options = _layout_options(header, names, skip_lines, delimiter, quoted, mentioned)
    encoding = text.known_encoding(encoding)

    parts: list[table.Source] = []
    for file, constants in partitions.find(path, request.wanted):
        stamp = files.Stamp(file)
        parts.append(table.Source(_reader(file, request, options, encoding), constants, stamp))
        _check_alike(parts[0], parts[-1], request.wanted)
    readers = [part.reader for part in parts if isinstance(part.reader, delimited.DelimitedReader)]
    if not all(readers and isinstance(mark, str) and mark for mark in separators.values()):
        raise _validation.bad_argument("split", "separators for cells of a delimited file", split)
    if thousands and not readers:
        raise _validation.bad_argument(
            "thousands", "left out except for delimited files", thousands
        )
    separators = request.by_key("split", separators, parts)
    semicolons = any(reader.layout.delimiter == ";" for reader in readers)
    notation = cells.Notation("," if thousands == "." else decimal, thousands, semicolons)
    textual = set(readers[0].keys if readers else ())

    def make_column(key: str, asked: pa.DataType | None, default: gaps.Default) -> table.Column:
        if key not in textual:
            return typed.TypedColumn(key, asked, default)
        splitter = splitting.Splitter(separators[key]) if key in separators else None
        return cells.TextColumn(key, asked, default, splitter, notation)

    return request.dataset(parts, make_column)


def _reader(
    path: str, request: Request, options: layout.Options, encoding: str | None
) -> files.Reader:
    found, wanted, skip = files.format_of(path), request.wanted, options.skip_lines
    if found != "csv" and (options.names or options.delimiter):
        raise ValueError(f"`names` and `delimiter` are for delimited files. {path} is {found}.")
    if found == "parquet":
        return parquet.ParquetReader(path, wanted)
    file = text.TextFile(path, encoding, request.guesses)
    if found == "jsonl":
        as_text = {naming.fold(k) for k, kind in request.asked.items() if kind == pa.large_string()}
        return json_lines.JsonLinesReader(file, wanted, skip, as_text)
    described = options.names or options.delimiter or options.header
    if not described and fasttext.is_fasttext(file, wanted, skip):
        return fasttext.FastTextReader(file, wanted, skip)
    return delimited.DelimitedReader(file, wanted, options, request.guesses)


def _check_alike(first: table.Source, other: table.Source, wanted: naming.Wanted | None) -> None:
    """Raises unless two files can be parts of one table."""
    one, two = first.reader, other.reader
    if type(one) is not type(two):
        raise ValueError(f"{two.path} is {two.format}, but {one.path} is {one.format}.")
    # Other formats may gain columns over time, but here a difference may be a misread header.
    if isinstance(one, delimited.DelimitedReader):
        table.require_same_columns(first, other, wanted)


def _layout_options(
    header: Any, names: Any, skip_lines: Any, delimiter: Any, quoted: Any, mentioned: set[str]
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
    return layout.Options(header, names, skip_lines, delimiter, quoted, mentioned)
