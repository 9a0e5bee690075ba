"""Metrics for ragged labels and predictions."""

from kerasprefetch.metrics.hit_rate import HitRate
from kerasprefetch.metrics.per_row import PerRow
from kerasprefetch.metrics.per_token import PerToken, SparseCategoricalAccuracy
from kerasprefetch.metrics.spans import SpanF1

__all__ = ["HitRate", "PerRow", "PerToken", "SparseCategoricalAccuracy"]
__all__ = ["PerRow", "PerToken", "SparseCategoricalAccuracy"]
__all__ = ["PerToken", "SpanF1", "SparseCategoricalAccuracy"]
