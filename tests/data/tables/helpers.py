import io
import json

import pyarrow as pa
import pyarrow.parquet as pq

import kerasprefetch as kp
from tests.data.source_helpers import columns


def load(path, *args, **options):
    return columns(kp.data.read_table(path, *args, batch_size=100, **options))


def json_lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def parquet(content, **options):
    sink = io.BytesIO()
    pq.write_table(pa.table(content), sink, **options)
    return sink.getvalue()
