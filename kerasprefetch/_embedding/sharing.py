"""Keeps layers on one table when a model is cloned or rebuilt from its config."""

import inspect
from typing import Any

_REBUILDERS = ("clone_model", "from_config", "deserialize_keras_object")


def rebuilt_owners() -> dict[int, Any]:
    """The layers that own a table and have been rebuilt so far for this model, by `table_id`.

    Keras tracks shared objects only while it reads a file. `clone_model` and `from_config` rebuild
    each layer on its own, and offer no scope. So the dict is kept among the locals of the
    outermost such call: it lasts just as long as that call, and two clones never meet.
    """
    frame, outermost = inspect.currentframe(), None
    while frame is not None:
        if frame.f_code.co_name in _REBUILDERS:
            outermost = frame
        frame = frame.f_back
    return {} if outermost is None else outermost.f_locals.setdefault(__name__, {})
