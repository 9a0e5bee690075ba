"""`kp.Model` and `kp.split_model`."""

from kerasprefetch.model.core import Model
from kerasprefetch.model.splitting.split import split_model

__all__ = ["Model", "split_model"]
