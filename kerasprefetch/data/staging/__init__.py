"""Running a pipeline in the background, for one consumer or several."""

from kerasprefetch.data.staging.sharing import share
from kerasprefetch.data.staging.transform import stage

__all__ = ["share", "stage"]
