"""Variable-length data in Keras 3, from the file to the served model."""

from kerasprefetch import data, layers, losses, metrics, models, optimizers, serving
from kerasprefetch.model import Model, split_model
from kerasprefetch.serving.export import export
from kerasprefetch.specs import spec_of
from kerasprefetch.tracing import after, trace

__all__ = [
    "Model",
    "after",
    "data",
    "export",
    "layers",
    "losses",
    "metrics",
    "models",
    "optimizers",
    "serving",
    "spec_of",
    "split_model",
    "trace",
]
