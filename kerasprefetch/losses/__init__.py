"""Losses for ragged labels and predictions."""

from kerasprefetch.losses.per_token import (
    BinaryCrossentropy,
    MeanSquaredError,
    PerToken,
    SparseCategoricalCrossentropy,
)

__all__ = ["BinaryCrossentropy", "MeanSquaredError", "PerToken", "SparseCategoricalCrossentropy"]
