"""Keras layers for ragged, sparse and masked dense input."""

from kerasprefetch.layers.attention import AttentionPooling
from kerasprefetch.layers.base import RaggedLayer
from kerasprefetch.layers.concat import RaggedConcat
from kerasprefetch.layers.convert import ToDense, ToSparse, Truncate
from kerasprefetch.layers.crf import CRF
from kerasprefetch.layers.cross import RaggedCross
from kerasprefetch.layers.dynamic_embedding import DynamicEmbedding
from kerasprefetch.layers.embedding import EmbeddingBag, RaggedEmbedding
from kerasprefetch.layers.hashing import NGramHashing, RaggedHashing
from kerasprefetch.layers.ngrams import Bigrams, CharNGrams, NGrams
from kerasprefetch.layers.padded import Padded
from kerasprefetch.layers.pooling import RaggedPooling
from kerasprefetch.layers.position import PositionEmbedding
from kerasprefetch.layers.sampled_softmax import SampledSoftmax
from kerasprefetch.layers.tfidf import TfIdf
from kerasprefetch.layers.to_ragged import ToRagged
from kerasprefetch.layers.tokenize import Tokenize
from kerasprefetch.layers.top_k import TopK
from kerasprefetch.layers.wrappers import MapValues

__all__ = [
    "CRF",
    "AttentionPooling",
    "Bigrams",
    "CharNGrams",
    "DynamicEmbedding",
    "EmbeddingBag",
    "MapValues",
    "NGramHashing",
    "NGrams",
    "Padded",
    "PositionEmbedding",
    "RaggedConcat",
    "RaggedCross",
    "RaggedEmbedding",
    "RaggedHashing",
    "RaggedLayer",
    "RaggedPooling",
    "SampledSoftmax",
    "TfIdf",
    "ToDense",
    "ToRagged",
    "ToSparse",
    "Tokenize",
    "TopK",
    "Truncate",
]
