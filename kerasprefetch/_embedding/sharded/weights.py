"""`get_weights`, `set_weights` and saving, for a layer or model that may have sharded tables."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np

from kerasprefetch._embedding.sharded.placement import Shard
from kerasprefetch._embedding.sharded.tables import ShardedTable, spread_tables


def get(layer: keras.Layer) -> list[np.ndarray]:
    """The weights. For a sharded table, the rows that this process holds, in the order of ids."""
    return [_own_rows(v) if ShardedTable.of(v) else v.numpy() for v in layer.weights]


def _own_rows(variable: keras.Variable) -> np.ndarray:
    table = variable.sharded
    shards = [Shard(variable, index).value.numpy() for index in range(len(table.shards))]
    return np.stack(shards, axis=1).reshape(-1, table.width)[: _count_own_rows(table)]


def _count_own_rows(table: ShardedTable) -> int:
    if table.keyed:
        return table.rows.num_rows * len(table.shards)
    return sum(len(range(r, table.num_rows, table.placement.count)) for r in table.placement.local)


def assign(layer: keras.Layer, values: Sequence[Any]) -> None:
    """Takes what `get` gave. For a sharded table it also takes all rows, and keeps its own."""
    if len(values) != len(layer.weights):
        raise ValueError(
            f"`{layer.name}` has {len(layer.weights)} weights. Received {len(values)} values."
        )
    for variable, value in zip(layer.weights, values, strict=True):
        if (table := ShardedTable.of(variable)) is None:
            variable.assign(value)
        elif value.shape != (_count_own_rows(table), table.width):
            table.assign(variable, value)
        else:
            for index in range(count := len(table.shards)):
                rows = np.asarray(value)[index::count]
                padding = [(0, variable.shape[0] - len(rows)), (0, 0)]
                Shard(variable, index).value.assign(np.pad(rows, padding).astype(variable.dtype))


def refuse_saving(layer: keras.Layer, what: str) -> None:
    """Raises if `what`, which writes all weights from one process, would miss some shards."""
    for table in spread_tables(layer):
        raise ValueError(
            f"{what} cannot write the table of `{table.name}`, which is sharded over "
            f"{table.placement.count} replicas. To serve the model, call `model.export` on every "
            "worker. To keep its state, use `kp.callbacks.BackupAndRestore(folder, "
            "delete_checkpoint=False)`, which can resume on any number of replicas."
        )
