"""Variables of a SavedModel whose values are never in memory as a whole."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np
import tensorflow as tf

from kerasprefetch._embedding.compact import Block

_BYTES_PER_FILE = 1 << 26


class Streamed:
    """Variables that have no rows while the SavedModel is written, and get them in its files.

    The rows become slices of one tensor, as those of a partitioned variable do. So TensorFlow
    restores them with no help, in Python and in a server.
    """

    def __init__(self) -> None:
        self._held: list[tuple[list[tf.Variable], int, Iterator[Block]]] = []

    def hold(self, count: int, blocks: Iterator[Block]) -> list[tf.Variable]:
        """A variable for each array of `blocks`, which have `count` rows and are read later."""
        first = next(blocks)
        variables = [
            tf.Variable(array[:0], trainable=False, shape=[None, *array.shape[1:]], name=name)
            for name, array in first.items()
        ]
        self._held.append((variables, count, itertools.chain([first], blocks)))
        return variables

    def fill(self, prefix: str, saved: Sequence[tf.Variable]) -> None:
        """Writes the rows into the checkpoint `prefix` of an object with `saved` variables."""
        keys = {id(v): f"variables/{i}/.ATTRIBUTES/VARIABLE_VALUE" for i, v in enumerate(saved)}
        hollow = {keys.get(id(variable)) for variables, *_ in self._held for variable in variables}
        prefixes: list[str] = []

        def write(names: list[str], slices: list[str], tensors: list[tf.Tensor]) -> None:
            prefixes.append(f"{prefix}_parts/{len(prefixes)}")
            tf.raw_ops.SaveV2(
                prefix=prefixes[-1], tensor_names=names, shape_and_slices=slices, tensors=tensors
            )

        dtypes = tf.train.load_checkpoint(prefix).get_variable_to_dtype_map()
        names = sorted(dtypes.keys() - hollow)
        whole = [""] * len(names)
        others = tf.raw_ops.RestoreV2(
            prefix=prefix,
            tensor_names=names,
            shape_and_slices=whole,
            dtypes=[*map(dtypes.get, names)],
        )
        write(names, whole, others)
        for variables, count, blocks in self._held:
            if not all(id(variable) in keys for variable in variables):
                continue  # No signature reads this table.
            start = 0
            for arrays in _joined(blocks):
                slices = [_slice(array, start, count) for array in arrays]
                write([keys[id(v)] for v in variables], slices, list(map(tf.constant, arrays)))
                start += len(arrays[0])

        folder, _, name = prefix.rpartition("/")
        for file in tf.io.gfile.listdir(folder):
            if file.startswith(f"{name}."):
                tf.io.gfile.remove(f"{folder}/{file}")
        tf.raw_ops.MergeV2Checkpoints(checkpoint_prefixes=prefixes, destination_prefix=prefix)


def _joined(blocks: Iterator[Block]) -> Iterator[list[np.ndarray]]:
    """The arrays of `blocks`, joined into larger ones that each make a file."""
    while True:
        group, size = [], 0
        for block in blocks:
            group.append(block.values())
            if (size := size + sum(array.nbytes for array in group[-1])) >= _BYTES_PER_FILE:
                break
        if not group:
            return
        yield list(map(np.concatenate, zip(*group, strict=True)))


def _slice(array: np.ndarray, start: int, count: int) -> str:
    """How `SaveV2` is told that `array` holds the rows from `start` on, of `count`."""
    shape = " ".join(map(str, (count, *array.shape[1:])))
    return f"{shape} {start},{len(array)}{':-' * (array.ndim - 1)}"
