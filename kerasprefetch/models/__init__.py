"""Ready-made models, composed from public names alone."""

from kerasprefetch.models.text_classification import text_classifier

__all__ = ["text_classifier"]
