"""A ready-made recommender of the next item."""

from collections.abc import Mapping
from typing import Any

import keras
import tensorflow as tf

from kerasprefetch import _validation, layers, metrics, optimizers
from kerasprefetch.layers import base
from kerasprefetch.model import Model
from kerasprefetch.models.history_encoder import HistoryEncoder

_register = keras.saving.register_keras_serializable(package="kerasprefetch.models")
_VERSION = 1


def next_item(
    num_items: int,
    *,
    top_k: int = 10,
    width: int = 128,
    max_length: int = 200,
    num_samples: int = 512,
    dropout: float = 0.3,
) -> Model:
    """A compiled model from a history of item ids (input `history`) to the likeliest next items.

    `fit` takes histories, oldest item first, with no labels, and learns each item from those before
    it. About 20 epochs of `kp.data.bucket_by_length(128)` suit most data. `predict` and the export
    give `[batch, top_k]` ids, best first, none of them from the history; -1 fills a row for which
    too few items are left. An empty history gets the popular items.

    Given each history's next item as its label, `evaluate` and `validation_data` also report HR@k
    and NDCG@k over the whole catalogue, as `hr_at_10` and `ndcg_at_10` for the default `top_k`.

    Args:
        num_items: The size of the catalogue. Ids are at least 0 and below it.
        top_k: How many items each history gets.
        width: The width of an item's vector.
        max_length: How many of the most recent items of a history the model reads and learns.
            Older items are still never recommended.
        num_samples: The number of negatives per step. See `kp.layers.SampledSoftmax`.
        dropout: The fraction of features to drop in training.

    >>> model = kp.models.next_item(6, top_k=2)
    >>> history = model.fit([[0, 1, 2], [3, 4, 5], [1, 2]], epochs=10, verbose=0)
    >>> model.predict([[0, 1], [3]], verbose=0)[:, 0].tolist()
    [2, 4]
    >>> model.evaluate([[0, 1], [3]], [2, 4], verbose=0, return_dict=True)["hr_at_2"]
    1.0
    """
    history = keras.Input((None,), dtype="int64", ragged=True, name="history")
    recommender = Recommender(
        num_items, top_k, width, max_length, num_samples, dropout, name="recommender"
    )
    model = NextItem(history, recommender(history), name="next_item")
    model.compile(optimizers.RowwiseAdagrad(0.03))
    return model


@_register
class Recommender(layers.RaggedLayer):
    """The layers of `next_item`. In training it ranks nothing, and gives `[batch, 0]` ids."""

    stageable = False
    arguments = ("num_items", "top_k", "width", "max_length", "num_samples", "dropout", "version")

    def __init__(
        self,
        num_items: int,
        top_k: int,
        width: int,
        max_length: int,
        num_samples: int,
        dropout: float,
        version: int = _VERSION,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.version = base.format_version("version", version, _VERSION)
        self.num_items = _validation.integer("num_items", num_items)
        self.top_k = _validation.integer("top_k", top_k)
        if self.top_k > self.num_items:
            raise _validation.bad_argument("top_k", f"at most num_items={num_items}", top_k)
        self.width = _validation.integer("width", width)
        self.max_length = _validation.integer("max_length", max_length)
        self.num_samples, self.dropout = num_samples, dropout

        self.items = layers.RaggedEmbedding(num_items, width, name="items", dtype="float32")
        self.softmax = layers.SampledSoftmax(
            self.items, num_samples, cosine=True, temperature=0.1, popularity=True, dropout=dropout
        )
        self.search = layers.TopK(self.softmax, top_k)
        self.encoder = HistoryEncoder(self.width, self.max_length, dropout)
        self.recent = layers.Truncate(max_length, keep="tail")
        self.last = layers.RaggedPooling("last", dtype="float32")

    def build(self, input_shape: Any = None) -> None:
        # Builds the layers that have no weights, so that no step has to be traced for them.
        for layer in (self.search, self.recent, self.last):
            layer.build(None)

    def compute_output_spec(self, history: keras.KerasTensor, **_: Any) -> keras.KerasTensor:
        return keras.KerasTensor((history.shape[0], self.top_k), "int64")

    def call(self, history: tf.RaggedTensor, training: bool = False) -> tf.Tensor:
        if training:
            return tf.zeros([history.nrows(), 0], tf.int64)
        return self.search(self.last(self._queries(history)), history)

    def learn(
        self,
        history: tf.RaggedTensor,
        next_items: tf.Tensor | None,
        weights: tf.Tensor | None,
        training: bool,
    ) -> tf.Tensor:
        """Adds the loss of `next_items`, or of each item after the first. Returns it per row."""
        if next_items is None:
            queries = self._queries(history[:, :-1], training)
            next_items = self.recent(history[:, 1:])
        else:
            queries = self.last(self._queries(history, training))
        return self.softmax(queries, next_items, history, weights, training=training)

    def _queries(self, history: tf.RaggedTensor, training: bool = False) -> tf.RaggedTensor:
        return self.encoder(self.items(self.recent(history)), training=training)


@_register
class NextItem(Model):
    """Takes its targets from the histories, and ranks the catalogue only if there are labels."""

    def compile(self, optimizer: Any = "rmsprop", loss: None = None, **kwargs: Any) -> None:
        """As `keras.Model.compile`, with no `loss`. HR@k and NDCG@k stay among the metrics."""
        if loss is not None:
            raise _validation.bad_argument("loss", "None, as `next_item` has its own", loss)
        given, k = kwargs.get("weighted_metrics") or [], self._recommender().top_k
        if not _hit_rates(given):
            ndcg = metrics.HitRate(discounted=True, name=f"ndcg_at_{k}")
            kwargs["weighted_metrics"] = [metrics.HitRate(name=f"hr_at_{k}"), ndcg, *given]
        super().compile(optimizer, **kwargs)

    def compile_from_config(self, config: dict[str, Any]) -> None:
        self.compile(**keras.saving.deserialize_keras_object(config))
        self.optimizer.build(self.trainable_variables)

    def train_step(self, data: Any) -> dict[str, Any]:
        x, y, weights = keras.utils.unpack_x_y_sample_weight(data)
        if y is not None:
            y = y[:, None] if y.shape.rank == 1 else y
            x = layers.RaggedConcat()([_history(x), y])
        return super().train_step((x, None, weights))

    def test_step(self, data: Any) -> dict[str, Any]:
        x, y, weights = keras.utils.unpack_x_y_sample_weight(data)
        if y is not None:
            return super().test_step(data)
        self._loss_metric().update_state(self._recommender().learn(_history(x), y, weights, False))
        return self.compute_metrics(x, None, None)

    def compute_loss(
        self,
        x: Any = None,
        y: Any = None,
        y_pred: Any = None,
        sample_weight: Any = None,
        training: bool = True,
    ) -> tf.Tensor:
        self._recommender().learn(_history(x), y, sample_weight, training)
        return super().compute_loss(x, y, y_pred, sample_weight, training)

    def compute_metrics(
        self, x: Any, y: Any, y_pred: Any, sample_weight: Any = None
    ) -> dict[str, Any]:
        if y is None:
            return {"loss": self._loss_metric().result()}
        return super().compute_metrics(x, y, y_pred, sample_weight)

    def get_metrics_result(self) -> dict[str, Any]:
        # With no labels nothing was ranked, and a hit rate of 0 would mislead.
        rates = _hit_rates([getattr(group, "metrics", []) for group in self.metrics])
        if tf.executing_eagerly() and not any(rate.count.numpy() for rate in rates):
            return {"loss": float(self._loss_metric().result())}
        return super().get_metrics_result()

    def _recommender(self) -> Recommender:
        return self.get_layer("recommender")

    def _loss_metric(self) -> keras.Metric:
        return next(metric for metric in self.metrics if metric.name == "loss")


class AsRagged(layers.RaggedLayer):
    """Makes rows of any kind ragged. Unlike `ToRagged`, it does not warn about dense input."""

    def call(self, rows: tf.RaggedTensor) -> tf.RaggedTensor:
        return rows


def _hit_rates(nest: Any) -> list[metrics.HitRate]:
    return [each for each in keras.tree.flatten(nest) if isinstance(each, metrics.HitRate)]


def _history(x: Any) -> tf.RaggedTensor:
    """The histories of a batch as ragged rows, in whatever form the user gave them."""
    (history,) = keras.tree.flatten(x["history"] if isinstance(x, Mapping) else x)
    return AsRagged()(history)
