"""Sources of datasets, and transforms for `dataset.apply`."""

__all__ = []
