"""Embedding tables whose cost follows the ids in the batch."""

from typing import Any

import keras
import numpy as np
import tensorflow as tf

from kerasprefetch import _validation
from kerasprefetch._embedding import pooling, sharing
from kerasprefetch._embedding.plain import PlainTable
from kerasprefetch._embedding.table import Table
from kerasprefetch._ops import checks, rows
from kerasprefetch.layers import base


class TableLayer(base.RaggedLayer):
    """Base of the layers that own a table, or read the table of another."""

    arguments: tuple[str, ...] = ("input_dim", "output_dim")

    def __init__(
        self,
        input_dim: int,
        output_dim: int,
        embeddings_initializer: Any = "uniform",
        *,
        shared_with: "TableLayer | None" = None,
        weights: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.input_dim = _validation.integer("input_dim", input_dim)
        self.output_dim = _validation.integer("output_dim", output_dim)
        self.embeddings_initializer = keras.initializers.get(embeddings_initializer)
        self.shared_with = shared_with
        self._is_shared = False
        shape = (self.input_dim, self.output_dim)
        if shared_with is not None:
            if not isinstance(shared_with, TableLayer) or shared_with.embeddings.shape != shape:
                expected = f"a RaggedEmbedding or EmbeddingBag with a table of shape {shape}"
                raise _validation.bad_argument("shared_with", expected, shared_with)
            shared_with.share()
            if not self.trainable:
                shared_with.trainable = False
        self._start_from(weights)

    def _start_from(self, weights: Any) -> None:
        """Loads pretrained vectors, if any. That builds the layer, so it has to come last."""
        if weights is not None:
            vectors = np.asarray(weights[0] if np.ndim(weights[0]) == 2 else weights)
            if vectors.shape != (shape := (self.input_dim, self.output_dim)):
                raise _validation.bad_argument("weights", f"of shape {shape}", vectors.shape)
            self.embeddings.assign(vectors)

    @property
    def embeddings(self) -> keras.Variable:
        """The table, of shape `[input_dim, output_dim]`."""
        return self._live_table().variable

    @property
    def table(self) -> Table:
        """The table to read in `call`. While an export is traced, it is the export's copy."""
        return self._live_table().current

    def share(self) -> None:
        """Notes that another layer holds this one, so that a clone of both has one table."""
        self._is_shared = True

    def _live_table(self) -> PlainTable:
        if not self.built:
            self.build()
        if self.shared_with is None:
            return self._own_table
        return self.shared_with._live_table()

    def build(self, input_shape: Any = None) -> None:
        if self.shared_with is None and not self.built:
            self._table = self.add_weight(
                name="embeddings",
                shape=(self.input_dim, self.output_dim),
                initializer=self.embeddings_initializer,
                autocast=False,  # A cast would read the whole table.
            )
            self._own_table = PlainTable(self._table, self.name)

    def get_config(self) -> dict[str, Any]:
        serialize = keras.saving.serialize_keras_object
        # Keras marks an object as shared only from the second time that it meets it.
        serialize(self.shared_with)
        return {
            **super().get_config(),
            "embeddings_initializer": serialize(self.embeddings_initializer),
            "shared_with": serialize(self.shared_with),
            **({"table_id": id(self)} if self._is_shared else {}),
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "TableLayer":
        config = dict(config)
        table_id = config.pop("table_id", None)
        owners = {} if table_id is None else sharing.rebuilt_owners()
        if table_id not in owners:
            config["shared_with"] = keras.saving.deserialize_keras_object(config.get("shared_with"))
            owners[table_id] = cls(**config)
        return owners[table_id]


@base.register
class RaggedEmbedding(TableLayer):
    """A vector for each id: ids of any shape gain a last axis of size `output_dim`.

    Call one layer on several features to give them one table. An id outside `[0, input_dim)` is
    an error, and id 0 is not padding.

    Args:
        input_dim: The number of rows.
        output_dim: The width of a row.
        embeddings_initializer: How the table starts.
        shared_with: A `RaggedEmbedding` or `EmbeddingBag` whose table this layer uses.
        weights: Pretrained vectors to start from. Add `trainable=False` to freeze them.

    >>> kp.layers.RaggedEmbedding(100, 4)(tf.ragged.constant([[7, 0], []])).shape
    TensorShape([2, None, 4])
    """

    def compute_output_spec(self, ids: Any, mask: Any = None) -> keras.KerasTensor:
        self.check(ids, "integer ids", ["int"], min_rank=1)
        return base.symbolic((*base.unpadded_shape(ids, mask), self.output_dim), self.compute_dtype)

    def call(self, ids: rows.AnyTensor, mask: tf.Tensor | None = None) -> rows.Rows:
        self.check(ids, "integer ids", ["int"], min_rank=1)
        ids = rows.unpad(ids, mask)
        flat = self.table.check(rows.flat_values(ids), self.title)
        found = self.table.find(tf.reshape(flat, [-1]))
        vectors = tf.gather(found.vectors, found.places)
        if flat.shape.rank > 1:
            vectors = tf.reshape(vectors, [*tf.unstack(tf.shape(flat)), self.output_dim])
        vectors = tf.ensure_shape(vectors, [*flat.shape, self.output_dim])
        return rows.with_flat_values(ids, tf.cast(vectors, self.compute_dtype))


@base.register
class EmbeddingBag(TableLayer):
    """Looks up ids and pools them over their last axis, with no vector a token in memory.

    `[batch, (ids)]` gives `[batch, output_dim]`, and `[batch, (words), (ids)]` a vector a word.
    An empty row gives zeros. An id outside `[0, input_dim)` is an error.

    `layer(ids, weights)` multiplies each vector by its weight first; `weights` has the rows of
    `ids` and gets a gradient. `"mean"` then divides by the sum of the weights, and `"sqrtn"` by
    the root of the sum of their squares. `"max"`, and the gradient of `weights`, do make a vector
    a token.

    Args:
        input_dim: The number of rows.
        output_dim: The width of a row.
        combiner: `"sum"`, `"mean"`, `"sqrtn"` (the sum over the root of the count) or `"max"`.
        embeddings_initializer: How the table starts.
        dropout: The share of ids to leave out at random in training; the others count for more
            to make up for it. It curbs overfitting, and a step gets faster. Not for `"max"`.
        shared_with: A `RaggedEmbedding` or `EmbeddingBag` whose table this layer uses.
        weights: Pretrained vectors to start from. Add `trainable=False` to freeze them.

    >>> bag = kp.layers.EmbeddingBag(3, 1, weights=[[1.0], [2.0], [4.0]])
    >>> bag(tf.ragged.constant([[1, 2], []])).numpy().tolist()
    [[3.0], [0.0]]
    """

    arguments = (*TableLayer.arguments, "combiner", "dropout")

    def __init__(
        self,
        input_dim: int,
        output_dim: int,
        combiner: str = "mean",
        embeddings_initializer: Any = "uniform",
        *,
        dropout: float = 0.0,
        shared_with: TableLayer | None = None,
        weights: Any = None,
        **kwargs: Any,
    ) -> None:
        _validation.one_of("combiner", combiner, ("sum", "mean", "sqrtn", "max"))
        if not 0 <= dropout < 1 or (dropout and combiner == "max"):
            expected = 'at least 0 and below 1, and 0 for "max"'
            raise _validation.bad_argument("dropout", expected, dropout)
        super().__init__(
            input_dim, output_dim, embeddings_initializer, shared_with=shared_with, **kwargs
        )
        self.combiner, self.dropout = combiner, dropout
        if dropout:
            self.seed_generator = keras.random.SeedGenerator()
        self._start_from(weights)

    def compute_output_spec(
        self, ids: Any, weights: Any = None, mask: Any = None, ids_mask: Any = None, **_: Any
    ) -> keras.KerasTensor:
        self._check_inputs(ids, weights)
        shape = base.unpadded_shape(ids, ids_mask if mask is None else mask)
        return base.symbolic((*shape[:-1], self.output_dim), self.compute_dtype)

    def call(
        self,
        ids: rows.AnyTensor,
        weights: rows.AnyTensor | None = None,
        mask: tf.Tensor | None = None,
        ids_mask: tf.Tensor | None = None,  # What Keras calls the mask when `weights` is given.
        training: bool = False,
    ) -> rows.Rows:
        self._check_inputs(ids, weights)
        mask, axis = ids_mask if mask is None else mask, ids.shape.rank - 1
        ids = rows.make_ragged(rows.unpad(ids, mask), axis)
        if weights is not None:
            weights = rows.make_ragged(rows.unpad(weights, mask), axis)
            weights = checks.same_rows(ids, weights, f"{self.title}: ids and weights").flat_values
            weights = tf.cast(weights, "float64" if self.dtype == "float64" else "float32")
        bags = rows.innermost(ids)
        flat = self.table.check(bags.values, self.title)
        keep = None
        if training and self.dropout:
            draws = keras.random.uniform(
                (tf.size(flat),), dtype="float32", seed=self.seed_generator
            )
            keep = draws >= self.dropout
        pooled = pooling.bag(self.table.find, flat, bags.row_splits, weights, self.combiner, keep)
        if keep is not None:
            pooled /= 1 - self.dropout
        pooled = tf.ensure_shape(pooled, [bags.shape[0], self.output_dim])
        return rows.with_reduced(ids, tf.cast(pooled, self.compute_dtype))

    def _check_inputs(self, ids: Any, weights: Any) -> None:
        self.check(ids, "rows of integer ids", ["int"], min_rank=2)
        if weights is not None:
            self.check(weights, "numbers as weights", ["float", "int"])
            if len(weights.shape) != len(ids.shape):
                raise ValueError(
                    f"{self.title} takes one weight for each id. "
                    f"Received: ids of shape {ids.shape}, weights of shape {weights.shape}"
                )
