"""Where `cached_map` keeps its results."""

from kerasprefetch.data.cache._cacher import Cacher, Memory, Tiered
from kerasprefetch.data.cache._disk import Disk

__all__ = ["Cacher", "Disk", "Memory", "Tiered"]
