"""Selective caching: `cachers` say where results are kept, and `modifiers` say which."""

from kerasprefetch.data.cache import cachers, modifiers
from kerasprefetch.data.cache.mapping import cached_map

__all__ = ["cached_map", "cachers", "modifiers"]
