"""Metrics for ragged labels and predictions."""

from kerasprefetch.metrics.per_row import PerRow
from kerasprefetch.metrics.per_token import PerToken, SparseCategoricalAccuracy

__all__ = ["PerRow", "PerToken", "SparseCategoricalAccuracy"]
