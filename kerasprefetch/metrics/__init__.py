"""Metrics for ragged labels and predictions."""

from kerasprefetch.metrics.hit_rate import HitRate
from kerasprefetch.metrics.per_row import PerRow
from kerasprefetch.metrics.per_token import PerToken, SparseCategoricalAccuracy

__all__ = ["HitRate", "PerRow", "PerToken", "SparseCategoricalAccuracy"]
