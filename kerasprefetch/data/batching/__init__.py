"""Transforms that make batches of variable-length elements."""
