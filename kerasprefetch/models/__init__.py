"""Ready-made models, composed from public names alone."""

from kerasprefetch.models.next_item_recommendation import next_item
from kerasprefetch.models.text_classification import text_classifier

__all__ = ["next_item", "text_classifier"]
