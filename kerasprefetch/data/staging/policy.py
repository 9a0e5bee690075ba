"""What a guarded stage does with each error."""

import dataclasses
import re
from collections.abc import Iterable, Iterator
from typing import Any, Literal

import tensorflow as tf

from kerasprefetch import _validation

Types = tuple[type[Exception], ...]

# The first line of a traceback that is not indented names the exception.
_RAISED_IN_PYTHON = re.compile(
    r"^Traceback \(most recent call last\):\n(?: .*\n|\n)*([\w.<>]+)", re.M
)
_MAP_HID_OUT_OF_RANGE = "Function invocation produced OutOfRangeError"
# To a consumer, OutOfRangeError would look like the end of the data.
_RAISABLE = {
    kind
    for kind in tf.errors.OpError.__subclasses__()
    if kind is getattr(tf.errors, kind.__name__, None) and kind is not tf.errors.OutOfRangeError
}


@dataclasses.dataclass(frozen=True)
class Failure:
    """An error on its way to a consumer. An exception would keep its frames alive."""

    kind: type[tf.errors.OpError]
    message: str
    final: bool = False

    def exception(self) -> tf.errors.OpError:
        return self.kind(None, None, self.message)


@dataclasses.dataclass(frozen=True)
class Policy:
    """The guards of a stage, and the label that starts its messages."""

    label: str
    timeout: float | None = None
    closed: Types = ()
    ignored: Types = ()
    max_ignored_in_a_row: int = 0
    errors_are_final: bool = False

    def __post_init__(self) -> None:
        if set(self.closed) & set(self.ignored):
            raise _validation.bad_argument(
                "ignored_exception_types", "distinct from `closed_exception_types`", self.ignored
            )

    def verdict(self, error: Exception) -> Literal["close", "ignore", "raise"]:
        """What to do with `error`. The most specific type that the policy names decides."""
        for kind in self._kinds(error):
            if kind in self.closed:
                return "close"
            if kind in self.ignored:
                return "ignore"
        return "raise"

    def failure(self, error: Exception, remark: str = "", final: bool = False) -> Failure:
        """`error` as the consumer gets it."""
        kind = next((k for k in self._kinds(error) if k in _RAISABLE), tf.errors.UnknownError)
        return Failure(kind, f"{self.label}: {remark}{describe(error)}", final)

    def _kinds(self, error: Exception) -> list[type]:
        """The types that `error` had on its way here, the earliest and most specific first."""
        message = describe(error)
        kinds: list[type] = []
        # TensorFlow turns an exception from a Python callback into one of five errors of its own,
        # and only the traceback in the message still tells which it was.
        for name in _RAISED_IN_PYTHON.findall(message)[-1:]:
            for kind in _with_subclasses((*self.closed, *self.ignored, tf.errors.OpError)):
                if name in (kind.__qualname__, f"{kind.__module__}.{kind.__qualname__}"):
                    kinds += [base for base in kind.__mro__ if base not in type(error).__mro__]
        if _MAP_HID_OUT_OF_RANGE in message:
            kinds.append(tf.errors.OutOfRangeError)
        return [*kinds, *type(error).__mro__]


def exception_types(name: str, value: Any) -> Types:
    """The argument `value`, a class of exceptions or several, as a tuple."""
    types = tuple(value) if isinstance(value, Iterable) else (value,)
    if not all(isinstance(kind, type) and issubclass(kind, Exception) for kind in types):
        raise _validation.bad_argument(
            name, "a sequence of exception classes, such as `(tf.errors.DataLossError,)`", value
        )
    return types


def describe(error: Exception) -> str:
    """The message of `error`, without the name of the op that fetched the element."""
    if not isinstance(error, tf.errors.OpError):
        return repr(error)
    return re.sub(r"^\{\{function_node .*?\}\} | \[Op:IteratorGetNext\] name: $", "", error.message)


def _with_subclasses(kinds: Iterable[type]) -> Iterator[type]:
    for kind in kinds:
        yield kind
        yield from _with_subclasses(kind.__subclasses__())
