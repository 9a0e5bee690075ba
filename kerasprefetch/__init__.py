"""Variable-length data in Keras 3, from the file to the served model."""

from kerasprefetch import data, layers

__all__ = ["data", "layers"]
