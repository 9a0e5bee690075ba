"""What all sources share: finding files, cardinality, and sharding between workers."""

import json
import os
import random
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from kerasprefetch import _validation

Path = str | os.PathLike[str]


def find_files(path: Path | Sequence[Path]) -> list[str]:
    """The files that `path` stands for: a file, a folder, a pattern, or a list of those."""
    entries: Any = path if isinstance(path, list | tuple) else [path]
    if not entries or not all(isinstance(entry, str | os.PathLike) for entry in entries):
        raise _validation.bad_argument("path", "a file, folder or pattern, or a list of them", path)
    files = []
    for entry in map(os.fspath, entries):
        if tf.io.gfile.isdir(entry):
            names = [name for name in tf.io.gfile.listdir(entry) if not name.startswith((".", "_"))]
            found = [tf.io.gfile.join(entry, name) for name in names]
        else:
            found = [entry] if tf.io.gfile.exists(entry) else _glob(entry)
        found = sorted(file for file in found if not tf.io.gfile.isdir(file))
        if not found:
            raise FileNotFoundError(f'`path` matches no file. Received: path="{entry}"')
        files += found
    return [absolute(file) for file in files]


def _glob(pattern: str) -> list[str]:
    try:
        return tf.io.gfile.glob(pattern)
    except tf.errors.NotFoundError:
        return []


def absolute(path: str) -> str:
    """`path` as a process with another working directory must spell it."""
    return path if "://" in path else os.path.abspath(path)


def with_cardinality(dataset: tf.data.Dataset, count: int) -> tf.data.Dataset:
    """`dataset`, declared to have `count` elements.

    `assert_cardinality` would fail on a tf.data service worker, which sees only a share of them.
    What is appended here is empty but counts as endless, which lets `take` state the count.
    """
    return dataset.concatenate(dataset.repeat().skip(-1)).take(count)


def shard_by_element(dataset: tf.data.Dataset) -> tf.data.Dataset:
    """Makes tf.distribute share out elements, which is right for any number of files."""
    options = tf.data.Options()
    options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.DATA
    return dataset.with_options(options)


def declare_batched(dataset: tf.data.Dataset, batched: bool) -> tf.data.Dataset:
    """Records on `dataset` whether its elements are batches, which their shapes cannot tell."""
    dataset.elements_are_batches = batched
    return dataset


def declared_batched(dataset: tf.data.Dataset) -> bool | None:
    """What `declare_batched` recorded, if anything."""
    return getattr(dataset, "elements_are_batches", None)


def agreed_seed(seed: Any) -> int:
    """`seed`, or for `None` one on which all workers agree, as sharing out elements needs."""
    if seed is not None:
        return _validation.integer("seed", seed, minimum=0)
    resolver = getattr(tf.distribute.get_strategy(), "cluster_resolver", None)
    cluster = resolver.cluster_spec().as_dict() if resolver else None
    cluster = cluster or json.loads(os.environ.get("TF_CONFIG") or "{}").get("cluster", {})
    return 0 if sum(map(len, cluster.values())) > 1 else random.randrange(2**31)
