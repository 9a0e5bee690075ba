"""Losses for ragged labels and predictions."""

from kerasprefetch.losses.crf import CRFLoss
from kerasprefetch.losses.per_row import PerRow
from kerasprefetch.losses.per_token import (
    BinaryCrossentropy,
    MeanSquaredError,
    PerToken,
    SparseCategoricalCrossentropy,
)

__all__ = [
    "BinaryCrossentropy",
    "CRFLoss",
    "MeanSquaredError",
    "PerRow",
    "PerToken",
    "SparseCategoricalCrossentropy",
]
