"""A signature as its callers see it: Python values to the arrays of a request, and back."""

import collections
import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from kerasprefetch._values import frames
from kerasprefetch._values.batches import count_rows
from kerasprefetch._values.lists import as_lists, is_missing
from kerasprefetch.serving.fields import Field, is_numeric_array


@dataclasses.dataclass(frozen=True)
class Signature:
    """The inputs and outputs of one signature.

    Attributes:
        by_row: Whether each row is scored alone.
        defaults: For each input that a caller may leave out, the value of one row, as lists.
    """

    name: str
    inputs: list[Field]
    outputs: list[Field]
    by_row: bool
    defaults: Mapping[str, Any] = dataclasses.field(default_factory=dict)

    def __post_init__(self) -> None:
        for side, fields in (("inputs", self.inputs), ("outputs", self.outputs)):
            keys = [key for field in fields for key in field.keys]
            repeated = sorted(key for key, count in collections.Counter(keys).items() if count > 1)
            if repeated:
                raise ValueError(
                    f"Two {side} of `{self.name}` would both be served as `{repeated[0]}`. Rename "
                    f"one of {[field.name for field in fields]}."
                )

    def bind(self, args: Sequence[Any], named: Mapping[str, Any]) -> list[Any]:
        """The value of each input, from arguments, keywords, or one dict, table or tuple."""
        one_list = len(args) == len(self.inputs) == 1 and isinstance(args[0], list)
        if one_list and not named and not self.defaults:
            return [args[0]]  # The usual call, for which the checks below take too long.
        names = [field.name for field in self.inputs]
        if len(args) == 1 and not named:
            if isinstance(args[0], Mapping) and not self._is_sparse_parts(args[0]):
                args, named = [], args[0]
            elif len(names) > 1 and isinstance(args[0], (list, tuple)):
                args = args[0]
            elif columns := set(names).intersection(frames.column_names(args[0])):
                args, named = [], {name: args[0][name] for name in columns}
        given = {**named, **dict(zip(names, args, strict=False))}
        twice = set(names[: len(args)]) & set(named)
        if self.defaults:
            given = self._with_defaults(given)
        if len(args) > len(names) or twice or not all(name in given for name in names):
            raise ValueError(
                f"`{self.name}` takes the inputs {names}. Received: {len(args)} by position, and "
                f"{list(named)} by name"
            )
        return [given[name] for name in names]

    def _with_defaults(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """`given`, with a default in the place of each absent input and of each missing row."""
        filled = dict(given)
        present = [given[f.name] for f in self.inputs if given.get(f.name) is not None]
        for name, default in self.defaults.items() if present else ():
            value = given.get(name)
            if value is None:
                filled[name] = [default] * (count_rows(present[0]) or 0)
            elif is_numeric_array(value) and not np.isnan(value).any():
                continue
            elif isinstance(rows := as_lists(value), list | tuple):
                filled[name] = [default if is_missing(row) else row for row in rows]
        return filled

    def _is_sparse_parts(self, value: Mapping[str, Any]) -> bool:
        return len(self.inputs) == 1 and self.inputs[0].is_sparse and "dense_shape" in value

    def encode(self, values: Sequence[Any]) -> dict[str, np.ndarray]:
        """The arrays of a request, from what `bind` gives."""
        arrays: dict[str, np.ndarray] = {}
        for field, value in zip(self.inputs, values, strict=True):
            arrays.update(field.to_arrays(value))
        return arrays

    def decode(self, arrays: Mapping[str, np.ndarray]) -> Any:
        """The arrays of a reply as lists: a single output by itself, several in a dict."""
        try:
            outputs = {field.name: field.to_lists(arrays) for field in self.outputs}
        except KeyError:
            missing = [key for field in self.outputs for key in field.keys if key not in arrays]
            message = f"A reply from `{self.name}` must hold {missing}. It has {[*arrays]}."
            raise ValueError(message) from None
        return outputs if len(outputs) > 1 else outputs[self.outputs[0].name]
