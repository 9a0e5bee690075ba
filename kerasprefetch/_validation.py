"""Argument checks and their messages."""

import math
import numbers
from collections.abc import Collection
from typing import Any, TypeVar

T = TypeVar("T")


def bad_argument(name: str, expected: str, value: Any) -> ValueError:
    """The error for an argument that is not what was `expected`, for the caller to raise."""
    shown = f'"{value}"' if isinstance(value, str) else repr(value)
    if len(shown) > 200:
        shown = shown[:200] + "..."
    return ValueError(f"`{name}` must be {expected}. Received: {name}={shown}")


def integer(name: str, value: Any, minimum: int = 1) -> int:
    """`value` as an `int` of at least `minimum`. A bool is not an integer here."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or value < minimum:
        raise bad_argument(name, f"an integer of at least {minimum}", value)
    return int(value)


def optional_integer(name: str, value: Any, minimum: int = 1) -> int | None:
    """Like `integer`, and lets `None` through."""
    return None if value is None else integer(name, value, minimum)


def positive_number(name: str, value: Any) -> float:
    """`value` as a finite `float` above zero."""
    real = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if not real or not 0 < value < math.inf:
        raise bad_argument(name, "a number above 0", value)
    return float(value)


def one_of(name: str, value: T, choices: Collection[Any]) -> T:
    """`value`, if it is among `choices`."""
    if value not in tuple(choices):
        listed = ", ".join(f'"{c}"' if isinstance(c, str) else repr(c) for c in choices)
        raise bad_argument(name, f"one of {listed}", value)
    return value
