"""Metrics for ragged labels and predictions."""

from kerasprefetch.metrics.per_token import PerToken, SparseCategoricalAccuracy

__all__ = ["PerToken", "SparseCategoricalAccuracy"]
