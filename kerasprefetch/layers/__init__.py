"""Keras layers for ragged, sparse and masked dense input."""

__all__ = []
