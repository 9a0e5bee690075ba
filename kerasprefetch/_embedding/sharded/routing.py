"""Carries values to the replicas that own them, and the answers back."""

from collections.abc import Sequence
from typing import NamedTuple

import tensorflow as tf

from kerasprefetch._embedding.host import positions_of
from kerasprefetch._embedding.sharded.placement import Placement


class Parcel(NamedTuple):
    """Items to deliver.

    Attributes:
        owners: The int32 number of the replica that each item goes to.
        columns: Tensors with one row per item.
        ids: If given, int64 ids that must lie in `[0, limit)`, or else every replica fails.
        limit: That limit.
        name: The name of the table, for the error.
    """

    owners: tf.Tensor
    columns: list[tf.Tensor]
    ids: tf.Tensor | None = None
    limit: int = 0
    name: str = ""


class Delivery:
    """Delivers the parcels of each local replica, in two collectives for any number of parcels.

    The first agrees on the most items that any replica has for any other, in each parcel. The
    second sends the items, padded to that number.

    Attributes:
        received: For each local replica and each parcel, the columns of the items that came, by
            the number of the sender and then in the sender's order.
    """

    def __init__(self, placement: Placement, parcels: Sequence[Sequence[Parcel]]) -> None:
        self._placement = placement
        self._routes = [[_Route(p.owners, placement.count) for p in own] for own in parcels]
        self._sizes = self._agree(parcels)
        sent = []
        for own, routes in zip(parcels, self._routes, strict=True):
            tensors = [tf.stack([route.counts for route in routes], 1)]
            for parcel, route, size in zip(own, routes, self._sizes, strict=True):
                tensors += route.spread(parcel.columns, size)
            sent.append(tensors)

        self._filled: list[list[tf.Tensor]] = []
        self.received: list[list[list[tf.Tensor]]] = []
        for counts, *tensors in placement.all_to_all(sent):
            filled = [
                tf.reshape(tf.range(size) < counts[:, number, None], [-1])
                for number, size in enumerate(self._sizes)
            ]
            columns = iter(map(_flatten, tensors))
            self._filled.append(filled)
            self.received.append(
                [
                    [tf.gather(next(columns), places) for _ in parcel.columns]
                    for parcel, places in zip(parcels[0], map(positions_of, filled), strict=True)
                ]
            )

    def _agree(self, parcels: Sequence[Sequence[Parcel]]) -> list[tf.Tensor]:
        """The size of each parcel, which can be read only if all replicas' ids are in range."""
        invert, reports = tf.bitwise.invert, []
        for own, routes in zip(parcels, self._routes, strict=True):
            report = [tf.cast(tf.reduce_max(route.counts), tf.int64) for route in routes]
            for ids in (parcel.ids for parcel in own if parcel.ids is not None):
                report += [tf.reduce_max(invert(ids)), tf.reduce_max(ids)]
            reports.append(tf.stack(report))
        largest = iter(tf.unstack(self._placement.maximum(reports)))
        sizes, checks = [next(largest) for _ in parcels[0]], []
        for parcel in (parcel for parcel in parcels[0] if parcel.ids is not None):
            low, high = invert(next(largest)), next(largest)
            message = (
                f"The sharded table of `{parcel.name}`: an id is out of range [0, {parcel.limit}). "
                "The smallest and largest ids of all replicas are"
            )
            in_range = (low >= 0) & (high < parcel.limit)
            checks.append(self._placement.channel.require(in_range, [message, low, high]))
        with tf.control_dependencies(checks):
            return [tf.maximum(tf.cast(size, tf.int32), 1) for size in sizes]

    def reply(self, answers: Sequence[dict[int, tf.Tensor]]) -> list[list[tf.Tensor]]:
        """Sends back a row for each item that came in some of the parcels, in one collective.

        Args:
            answers: For each local replica, matrices by the number of the parcel.

        Returns:
            For each local replica and each of those parcels, a row per item that it sent.
        """
        sent = []
        for own, filled in zip(answers, self._filled, strict=True):
            places = {n: tf.cumsum(tf.cast(filled[n], tf.int32), exclusive=True) for n in own}
            shape = [self._placement.count, -1]
            sent.append([_take(own[n], tf.reshape(places[n], shape)) for n in own])
        return [
            [routes[n].collect(matrix) for n, matrix in zip(answers[0], matrices, strict=True)]
            for routes, matrices in zip(self._routes, self._placement.all_to_all(sent), strict=True)
        ]


class _Route:
    """Items sorted by their owners, with the order within an owner kept."""

    def __init__(self, owners: tf.Tensor, count: int) -> None:
        parts = tf.dynamic_partition(tf.range(tf.size(owners)), owners, count)
        self.counts = tf.concat(tf.shape_n(parts), 0)
        self._owners, self._order = owners, tf.concat(parts, 0)
        self._starts = tf.cumsum(self.counts, exclusive=True)

    def spread(self, columns: Sequence[tf.Tensor], size: tf.Tensor) -> list[tf.Tensor]:
        """Each column as `[owners, size, ...]`. What follows an owner's items is arbitrary."""
        items = _take(self._order, self._starts[:, None] + tf.range(size))
        return [_take(column, items) for column in columns]

    def collect(self, spread: tf.Tensor) -> tf.Tensor:
        """The inverse of `spread`."""
        ranks = tf.math.invert_permutation(self._order) - tf.gather(self._starts, self._owners)
        return tf.gather(_flatten(spread), self._owners * tf.shape(spread)[1] + ranks)


def _take(values: tf.Tensor, positions: tf.Tensor) -> tf.Tensor:
    """`tf.gather`, with an arbitrary row for each position past the end."""
    count = tf.shape(values)[0]
    # A padding of size zero does not copy the tensor.
    padding = [[0, tf.maximum(1 - count, 0)]] + [[0, 0]] * (values.shape.rank - 1)
    padded = tf.ensure_shape(tf.pad(values, padding), [None, *values.shape[1:]])
    return tf.gather(padded, tf.minimum(positions, tf.maximum(count - 1, 0)))


def _flatten(spread: tf.Tensor) -> tf.Tensor:
    return tf.reshape(spread, [-1, *spread.shape[2:]])
