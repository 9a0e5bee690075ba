"""Several consumers on one pipeline."""

import tensorflow as tf

from kerasprefetch import _validation
from kerasprefetch.data.staging.bridge import Bridge, StagedIterator
from kerasprefetch.data.staging.policy import Policy
from kerasprefetch.data.staging.worker import Pipeline


def share(dataset: tf.data.Dataset, num_clients: int) -> list[tf.data.Iterator]:
    """Iterators over one pass of `dataset`. Each element goes to the first that asks for it.

    A Python thread keeps one element ready for each client, until the last client is deleted.
    Every client sees the end of the data. The first error ends the pass, and every client gets it
    once. The iterators work in threads and as arguments of a `tf.function`. They cannot be
    checkpointed.

    Args:
        dataset: The pipeline to share.
        num_clients: How many iterators to return.

    Returns:
        A list of `tf.data.Iterator`.

    Example:
        >>> first, second = kp.data.share(tf.data.Dataset.range(4), 2)
        >>> int(next(first)), int(next(second)), [int(i) for i in first]
        (0, 1, [2, 3])
    """
    if not isinstance(dataset, tf.data.Dataset):
        raise _validation.bad_argument("dataset", "a `tf.data.Dataset`", dataset)
    num_clients = _validation.integer("num_clients", num_clients)
    if not tf.executing_eagerly():
        raise ValueError(
            "`share` needs a Python thread, so it cannot be called inside a traced function. "
            "Call it outside, and pass an iterator in."
        )
    pipeline = Pipeline(dataset, num_clients, Policy("Shared dataset", errors_are_final=True))
    bridge = Bridge(pipeline)
    return [StagedIterator(bridge, reader) for reader in pipeline.readers(num_clients)]
