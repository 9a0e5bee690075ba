"""Reading Parquet files."""

import contextlib
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.parquet as pq

from kerasprefetch.data.tables import files, names


class ParquetReader:
    def __init__(self, path: str, wanted: names.Wanted | None) -> None:
        self.path = path
        with self._open() as file:
            self._schema = file.schema_arrow
        present = self._schema.names
        self._sources = {k: present[i] for k, i in names.select(present, wanted, path).items()}
        self.keys = list(self._sources)

    @contextlib.contextmanager
    def _open(self) -> Iterator[pq.ParquetFile]:
        with files.open_bytes(self.path) as stream:
            try:
                # Without a buffer size, Arrow reads a whole row group at once.
                yield pq.ParquetFile(
                    stream,
                    buffer_size=files.CHUNK_BYTES,
                    pre_buffer=False,
                    page_checksum_verification=True,
                )
            except pa.ArrowException as error:
                raise ValueError(f"{self.path} is not a sound Parquet file: {error}") from error

    def chunks(self) -> Iterator[files.Chunk]:
        # Even a file with no rows tells the types of its columns.
        empty = {k: pa.nulls(0, self._schema.field(n).type) for k, n in self._sources.items()}
        yield self._chunk(empty, 0)
        sources, start = list(dict.fromkeys(self._sources.values())), 0
        with self._open() as file:
            for index in range(file.num_row_groups):
                group = file.metadata.row_group(index)
                rows = files.CHUNK_BYTES * group.num_rows // max(group.total_byte_size, 1)
                # The stored size of repetitive text says little about its size in memory.
                rows = max(1, min(rows, files.CHUNK_ROWS // 4))
                for batch in file.iter_batches(rows, [index], sources, use_threads=False):
                    yield self._chunk({k: batch[n] for k, n in self._sources.items()}, start)
                    start += batch.num_rows

    def _chunk(self, arrays: dict[str, pa.Array], start: int) -> files.Chunk:
        return files.Chunk(arrays, lambda row: f"{self.path}, row {start + row}")
