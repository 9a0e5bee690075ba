"""Where `cached_map` keeps its results."""

from kerasprefetch.data.cache.cacher import Cacher, Memory, Tiered
from kerasprefetch.data.cache.disk import Disk

__all__ = ["Cacher", "Disk", "Memory", "Tiered"]
