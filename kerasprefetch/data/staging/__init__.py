"""Running a pipeline in the background, for one consumer or several."""

from kerasprefetch.data.staging._share import share
from kerasprefetch.data.staging._stage import stage

__all__ = ["share", "stage"]
