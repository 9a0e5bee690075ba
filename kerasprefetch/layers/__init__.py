"""Keras layers for ragged, sparse and masked dense input."""

from kerasprefetch.layers.concat import RaggedConcat
from kerasprefetch.layers.embedding import EmbeddingBag, RaggedEmbedding
from kerasprefetch.layers.hashing import NGramHashing, RaggedHashing
from kerasprefetch.layers.ngrams import Bigrams, CharNGrams, NGrams
from kerasprefetch.layers.pooling import RaggedPooling
from kerasprefetch.layers.tokenize import Tokenize

__all__ = [
    "Bigrams",
    "CharNGrams",
    "EmbeddingBag",
    "NGramHashing",
    "NGrams",
    "RaggedConcat",
    "RaggedEmbedding",
    "RaggedHashing",
    "RaggedPooling",
    "Tokenize",
]
