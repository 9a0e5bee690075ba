"""The sharded forms of the plain table and of the dynamic table."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, cast

import keras
import numpy as np
import tensorflow as tf

from kerasprefetch._compat import calls, optimizers, tapes, training
from kerasprefetch._embedding import initial, replicated
from kerasprefetch._embedding.dynamic import DynamicTable
from kerasprefetch._embedding.host import positions_of
from kerasprefetch._embedding.keyed import KeyedTable, as_numbers
from kerasprefetch._embedding.plain import PlainTable
from kerasprefetch._embedding.sharded import backups, lookups
from kerasprefetch._embedding.sharded.lookups import Lookup, Request
from kerasprefetch._embedding.sharded.placement import Placement, ShardRows
from kerasprefetch._embedding.sharded.routing import Parcel
from kerasprefetch._embedding.table import Found, Shrink, Table
from kerasprefetch._ops import checks, replicas, slices

# Not the multiplier of `SlotMap`, or the keys of a shard would crowd into some of its cells.
_MULTIPLIER = 0x2545F4914F6CDD1D


class ShardedTable(Table):
    """A table whose row `i` belongs to replica `i % count`.

    A lookup's gradient has the ids of the whole table, and `gradients.send` takes it to the owners.
    With one replica, layers read the ordinary table, and this object is used only for backups.

    Args:
        num_rows: The number of rows of the whole table.
        rows: The table of the variable whose copy on each replica holds that replica's shard.
        placement: The replicas.
    """

    keyed = False
    # Set while the chief exports.
    exporter: Callable[["ShardedTable", Shrink], Table] | None = None

    def __init__(self, num_rows: int, rows: PlainTable, placement: Placement) -> None:
        super().__init__(num_rows, rows.width, rows.name)
        self.rows, self.placement = rows, placement
        self.shards = [ShardRows(rows, index) for index in range(len(placement.local))]
        self.parts: Sequence[DynamicTable] = ()
        self.dtype = tf.float64 if rows.variable.dtype == "float64" else tf.float32
        if placement.count > 1:
            rows.variable.sharded = self

    @staticmethod
    def of(variable: Any) -> "ShardedTable | None":
        """The table, sharded over several replicas, that `variable` holds rows or state of."""
        return getattr(variable, "sharded", None)

    @staticmethod
    def around(table: Table, placement: Placement) -> "ShardedTable":
        """An ordinary table as the only shard."""
        if not isinstance(table, DynamicTable):
            return ShardedTable(table.num_rows, cast(PlainTable, table), placement)
        sharded = ShardedDynamicTable(table.num_rows, table.rows, placement)
        sharded.parts = [table]
        return sharded

    def initialize(self, initializer: Any) -> None:
        """Gives the rows, which are zeros, the values that they would get in one table."""
        variable, shape = self.rows.variable, (self.num_rows, self.width)
        if isinstance(initializer, keras.initializers.Zeros):
            return
        if (block := initial.block_source(initializer, shape, variable.dtype)) is None:
            raise ValueError(
                f"The initializer of a large sharded table, as `{self.name}` has, must draw each "
                'value on its own, as "uniform", "normal" and "glorot_uniform" do. For other '
                f"values, pass `weights`. Received: {initializer}"
            )
        self.placement.assign(variable, self.num_rows, block)

    def check(self, ids: tf.Tensor, owner: str) -> tf.Tensor:
        return tf.cast(ids, tf.int64)  # The exchange checks the range, so that all replicas fail.

    def read(self, ids: tf.Tensor) -> tf.Tensor:
        ids = tf.cast(ids, tf.int64)
        return self._look_up(Request(ids), ids)

    def _look_up(self, request: Request, ids: tf.Tensor) -> tf.Tensor:
        in_loop = getattr(tf.compat.v1.get_default_graph(), "is_control_flow_graph", False)
        if self.placement.in_step() and not in_loop:
            vectors = self.placement.merge(self._together, request)
        elif self.placement.num_workers == 1:
            nothing = tf.nest.map_structure(lambda x: x[:0] if tf.is_tensor(x) else x, request)
            requests = [request, *[nothing] * (self.placement.count - 1)]
            vectors = lookups.exchange([Lookup(self, requests)])[0][0]
        else:
            vectors = self._refuse(ids, in_loop)

        def gradient(dy: tf.Tensor) -> list[tf.IndexedSlices]:
            if step := lookups.pending():
                step.unsent.add(self.name)
            elif not any(isinstance(o, optimizers.OptimizerHooks) for o in self.rows.optimizers):
                raise lookups.wrong_optimizer(self.name)
            return [slices.Distinct(dy, ids, tf.constant([self.num_rows, self.width], tf.int64))]

        own = replicas.own_copy(self.rows.variable.value)
        tf.gather(own, tf.zeros([0], tf.int32))  # This makes a tape watch the variable.
        return tapes.with_gradient(vectors, [own.handle], gradient)

    def _together(self, requests: list[Request]) -> list[tf.Tensor]:
        lookup, step = Lookup(self, requests), lookups.pending()
        return step.add(lookup) if step else lookups.exchange([lookup])[0]

    def _refuse(self, ids: tf.Tensor, in_loop: bool) -> tf.Tensor:
        message = f"The table of `{self.name}` is sharded over several workers, so it can be read "
        if in_loop:
            message += "in a loop or a branch, as by `TopK`, only in the exported model."
        else:
            message += "only by all of them together. Call `predict_on_batch` on every worker."
        if tf.executing_eagerly():
            raise RuntimeError(message)
        # A trace that only builds the model must succeed.
        zeros = tf.zeros([tf.size(ids), self.width], self.dtype)
        return checks.require(tf.size(ids) < 0, [message], zeros)

    def owners(self, ids: tf.Tensor) -> tf.Tensor:
        """The replica of each int64 id."""
        return tf.cast(ids % self.placement.count, tf.int32)

    def addresses(self, ids: tf.Tensor) -> tf.Tensor:
        """What is sent to the owner of each id: the row within its shard."""
        dtype = tf.int32 if self.rows.num_rows < 2**31 else tf.int64
        return tf.cast(ids // self.placement.count, dtype)

    def parcels(self, request: Request) -> list[Parcel]:
        ids = request.ids
        return [Parcel(self.owners(ids), [self.addresses(ids)], ids, self.num_rows, self.name)]

    def answer(self, index: int, request: Request, received: list[list[tf.Tensor]]) -> tf.Tensor:
        return self.shards[index].read(received[0][0])

    def own_gradient(self, index: int, addresses: tf.Tensor, values: tf.Tensor) -> slices.Distinct:
        """The gradient of the local shard `index`, from what all replicas have sent to it."""
        variable = self.rows.variable
        shape = tf.constant(list(variable.shape), addresses.dtype)
        return slices.merge(tf.IndexedSlices(tf.cast(values, variable.dtype), addresses, shape))

    def for_export(self, shrink: Shrink) -> Table:
        if self.exporter is None:
            raise ValueError(f"The sharded table of `{self.name}` is not a part of this export.")
        return self.exporter(self, shrink)

    def assign(self, variable: keras.Variable, values: Any) -> None:
        """Writes the local shards of the rows, or of their state, from a matrix for all rows."""
        shape = (self.num_rows, variable.shape[1])
        if self.keyed or values.shape != shape:
            expected = "those of a backup" if self.keyed else f"of shape {shape}"
            raise ValueError(
                f"The values for the sharded `{variable.path}` must be {expected}. "
                f"Received: shape={values.shape}"
            )
        self.placement.assign(variable, self.num_rows, lambda span: np.asarray(values[span]))

    def matrices(self, optimizer: keras.Optimizer | None) -> list[keras.Variable]:
        """The variable of the rows, and those in which `optimizer` keeps state per row."""
        variable = self.rows.variable
        state = [] if optimizer is None else optimizers.row_state(optimizer, variable)
        return [variable, *(each for each, _ in state)]

    def sharded_variables(self, optimizer: keras.Optimizer | None) -> list[keras.Variable]:
        """The Keras variables whose values `save_shards` writes."""
        keys = [weight for part in self.parts for weight in (*part.weights, part.seed)]
        return [*self.matrices(optimizer), *keys]

    def shard_files(self, name: str, saved_replicas: int) -> list[str]:
        """The names of the files that `save_shards` writes on that many replicas."""
        return backups.files(name, saved_replicas)

    def save_shards(self, folder: str, name: str, optimizer: keras.Optimizer | None) -> None:
        """Writes the shards of this process. It does not wait for other workers."""
        tf.io.gfile.makedirs(folder)
        for index in range(len(self.shards)):
            backups.save(self, index, self.matrices(optimizer), f"{folder}/{name}")

    def restore_shards(
        self, folder: str, name: str, saved_replicas: int, optimizer: keras.Optimizer | None
    ) -> None:
        """Reads the shards of this process from the files of any number of replicas."""
        for index in range(len(self.shards)):
            backups.restore(
                self, index, self.matrices(optimizer), f"{folder}/{name}", saved_replicas
            )


class ShardedDynamicTable(ShardedTable, KeyedTable):
    """A dynamic table per replica, each of which gets the keys whose hash names that replica.

    Attributes:
        parts: The dynamic tables of the local replicas, over `shards`.
    """

    keyed = True

    def check(self, ids: tf.Tensor, owner: str) -> tf.Tensor:
        return functools.reduce(lambda keys, part: part.check(keys, owner), self.parts, ids)

    def find(self, ids: tf.Tensor, training: bool = False) -> Found:
        if not (training and self.rows.variable.trainable):
            return super().find(ids)
        for value in vars(calls.outermost_layer() or self).values():
            if isinstance(value, keras.Optimizer):
                self.rows.attach(value)
        keys, places, counts = tf.unique_with_counts(ids)
        numbers = as_numbers(keys)
        request = Request(keys, counts, calls.is_first_use(self))
        return Found(numbers, places, self._look_up(request, numbers))

    def owners(self, ids: tf.Tensor) -> tf.Tensor:
        return super().owners(tf.bitwise.right_shift(ids * _MULTIPLIER, 32))

    def addresses(self, ids: tf.Tensor) -> tf.Tensor:
        return ids

    def parcels(self, request: Request) -> list[Parcel]:
        keys, counts, _ = request
        owners = self.owners(as_numbers(keys))
        if keys.dtype != tf.string:
            return [Parcel(owners, [keys] if counts is None else [keys, counts])]
        data, lengths = replicated.to_bytes(keys)
        return [Parcel(owners, [lengths, counts]), Parcel(tf.repeat(owners, lengths), [data])]

    def answer(self, index: int, request: Request, received: list[list[tf.Tensor]]) -> tf.Tensor:
        part, keys = self.parts[index], received[0][0]
        if request.counts is None:
            return part.read(keys)
        if request.ids.dtype == tf.string:
            keys = replicated.from_bytes(received[1][0], keys)
        keys, places = slices.unique(keys)
        counts = tf.math.unsorted_segment_sum(received[0][1], places, tf.size(keys))
        slots = part.use(keys, as_numbers(keys), counts, request.new_step)
        return part._vectors(tf.gather(slots, places))

    def own_gradient(self, index: int, addresses: tf.Tensor, values: tf.Tensor) -> slices.Distinct:
        with tf.device("CPU:0"):
            slots = self.parts[index].index.find(addresses)
        held = positions_of(slots >= 0)
        return super().own_gradient(index, tf.gather(slots, held), tf.gather(values, held))


def tables_of(model: keras.Layer) -> list[ShardedTable]:
    """The tables of the built layers in `model` that have `sharded=True`, on any replica count."""
    tables = (getattr(layer, "sharded_table", None) for layer in training.layers_of(model))
    return [table for table in tables if isinstance(table, ShardedTable)]


def spread_tables(model: keras.Layer) -> list[ShardedTable]:
    """Those of `tables_of(model)` that are spread over more than one replica."""
    return [table for table in tables_of(model) if table.placement.count > 1]
