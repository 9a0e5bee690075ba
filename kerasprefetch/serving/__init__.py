"""Calling an export: in this process, or on TensorFlow Serving. `kp.export` writes one."""

from kerasprefetch.serving.predictor import Predictor, load
from kerasprefetch.serving.requests import Requests

__all__ = ["Predictor", "Requests", "load"]
