"""An export as a function from Python lists to Python lists."""

import itertools
import os
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import tensorflow as tf

from kerasprefetch import _validation
from kerasprefetch._values import lists
from kerasprefetch.serving import fields, manifest


class Predictor:
    """A loaded export. `load` makes it; any number of threads may call it.

    Attributes:
        path: The folder that was loaded.
    """

    def __init__(self, path: str | os.PathLike[str], signature: str, batch_size: int) -> None:
        self._batch_size = _validation.integer("batch_size", batch_size)
        folder, self._signature = manifest.read(path, signature)
        self.path = str(folder)
        # The function does not keep its variables alive.
        self._saved_model = tf.saved_model.load(self.path)
        self._function = self._saved_model.signatures[signature]
        self._dtypes = {
            key: spec.dtype
            for field in self._signature.inputs
            for key, spec in field.tensor_specs().items()
        }
        # Where the batch decides an output's width, its pieces would not line up.
        self._divisible = self._signature.by_row and all(
            field.is_ragged or (not field.is_sparse and field.spec.shape[1:].is_fully_defined())
            for field in self._signature.outputs
        )

    def __call__(self, /, *inputs: Any, **named_inputs: Any) -> Any:
        """Scores a batch.

        Args:
            *inputs: For each input, a list with an entry for each row, an array or a tensor.
                One dict of them by name, or one tuple of them, also serves.
            **named_inputs: The same, by name.

        Returns:
            A single output as nested lists, or a dict of several. Strings are `str`, or `bytes`
            where they are not UTF-8.
        """
        batches = self._batches(self._signature.bind(inputs, named_inputs))
        if len(batches) == 1:
            return self._score(batches[0])
        # String ops use one core each, so batches side by side are what fills the machine.
        pool = ThreadPoolExecutor(min(len(batches), os.cpu_count() or 1))
        try:
            results = list(pool.map(self._score, batches))
        finally:
            pool.shutdown(cancel_futures=True)
        if isinstance(results[0], dict):
            return {name: _joined([result[name] for result in results]) for name in results[0]}
        return _joined(results)

    def _batches(self, values: list[Any]) -> list[list[Any]]:
        values = [v if isinstance(v, np.ndarray) else lists.as_lists(v) for v in values]
        sizes = set(map(_count_rows, values))
        if not self._divisible or len(sizes) != 1 or max(sizes) <= self._batch_size:
            return [values]
        starts = range(0, max(sizes), self._batch_size)
        return [[value[start : start + self._batch_size] for value in values] for start in starts]

    def _score(self, values: list[Any]) -> Any:
        arrays = self._signature.encode(values)
        outputs = self._function(
            **{key: tf.constant(array, self._dtypes[key]) for key, array in arrays.items()}
        )
        return self._signature.decode({key: fields.as_array(t) for key, t in outputs.items()})


def _count_rows(value: Any) -> int:
    """The number of rows, or 0 for a value that cannot be sliced."""
    if isinstance(value, (np.ndarray, tf.Tensor, tf.RaggedTensor)):
        return value.shape[0] if len(value.shape) else 0
    return len(value) if isinstance(value, (list, tuple)) else 0


def _joined(lists: list[list[Any]]) -> list[Any]:
    return list(itertools.chain.from_iterable(lists))


def load(
    path: str | os.PathLike[str], *, signature: str = "serving_default", batch_size: int = 256
) -> Predictor:
    """Loads an export, to call it with Python lists.

    Args:
        path: A folder that `kp.export` wrote. For a folder of versions, the highest is loaded.
        signature: The signature to call. "serving_examples" takes serialized `tf.Example`s.
        batch_size: A model scores longer lists in batches of this size, on every core.

    Returns:
        A `Predictor`.

    >>> double = kp.trace(lambda rows: rows * 2, [[1, 2], [3]])
    >>> predict = kp.serving.load(kp.export(double, "double"))
    >>> predict([[1], [], [2, 3]])
    [[2], [], [4, 6]]
    """
    return Predictor(path, signature, batch_size)
