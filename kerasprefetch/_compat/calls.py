"""The private Keras state that tells a layer which model is calling it."""

from typing import Any

import keras

from kerasprefetch._compat.lookup import private


def _context() -> Any:
    read = private("keras.src.backend.common.global_state", "get_global_attribute")
    return read("current_call_ctx")


def outermost_layer() -> keras.Layer | None:
    """The model or layer whose call in this thread led to the present one."""
    context = _context()
    return None if context is None else context.entry_layer


def is_first_use(user: object) -> bool:
    """Whether `user` asks this for the first time during the call of the outermost layer."""
    context = _context()
    seen = set() if context is None else vars(context).setdefault(__name__, set())
    first = user not in seen
    seen.add(user)
    return first
