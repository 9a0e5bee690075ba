"""pandas frames, Arrow tables and Hugging Face datasets, recognised without importing them."""

from typing import Any

import numpy as np

from kerasprefetch._values import lists


def is_frame(value: Any) -> bool:
    return hasattr(value, "shape") and (hasattr(value, "column_names") or hasattr(value, "columns"))


def column_names(value: Any) -> Any:
    """The names of a frame's columns. Anything else has none."""
    if hasattr(value, "column_names") and not hasattr(value, "iloc"):
        return value.column_names
    return getattr(value, "columns", ())


def columns(frame: Any) -> dict[Any, Any]:
    """Each column by its name."""
    return {name: frame[name] for name in column_names(frame)}


def holds_lists(column: Any) -> bool:
    """Whether the cells of `column` are lists or arrays."""
    cells = lists.as_column(column)
    if isinstance(cells, np.ndarray) and cells.dtype != object:
        return cells.ndim > 1
    return any(isinstance(cell, (list, tuple, np.ndarray)) for cell in cells)


def as_matrix(frame: Any) -> Any:
    """`[rows, columns]`, as Keras reads a frame. A frame of one column of lists is that column."""
    if hasattr(frame, "iloc") and frame.shape[1] != 1:
        return np.asarray(frame)
    parts = [lists.as_column(column) for column in columns(frame).values()]
    if len(parts) == 1 and holds_lists(parts[0]):
        return parts[0]
    # NumPy would turn a list of numbers and text into text.
    arrays = [p if isinstance(p, np.ndarray) else np.fromiter(p, object, len(p)) for p in parts]
    return np.stack(arrays, axis=1)
