"""Marks for tests whose reference is a recent Keras."""

import keras
import pytest

RECENT_KERAS = tuple(map(int, keras.__version__.split(".")[:2])) >= (3, 16)


def needs_recent_keras(reason):
    return pytest.mark.skipif(not RECENT_KERAS, reason=f"An older Keras {reason}.")
