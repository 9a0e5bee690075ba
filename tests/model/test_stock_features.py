"""What works under `keras.Model` works under `kp.Model`, with the same result."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import kerasprefetch as kp
from tests.model import toys

RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(10, 3)), np.eye(2)[RNG.integers(0, 2, 10)]


def plain(cls):
    x = keras.Input((3,))
    hidden = keras.layers.BatchNormalization()(keras.layers.Rescaling(0.5)(x))
    return cls(x, keras.layers.Dense(2, "softmax", activity_regularizer="l2")(hidden))


def two_outputs(cls):
    x = keras.Input((3,))
    return cls(x, [keras.layers.Dense(2, "softmax", name=name)(x * 2) for name in "ab"])


class Penalty(keras.Layer):
    def call(self, x):
        self.add_loss(tf.reduce_mean(x**2))
        return x


def unlabelled(cls):
    x = keras.Input((3,))
    return cls(x, Penalty()(keras.layers.Dense(2)(x)))


class Either(keras.Layer):
    def call(self, x, extra=None):
        return x if extra is None else x + extra


def optional(cls):
    x, extra = keras.Input((3,), name="a"), keras.Input((3,), name="b", optional=True)
    hidden = Either()(keras.layers.ReLU()(x), extra)
    return cls({"a": x, "b": extra}, keras.layers.Dense(2, "softmax")(hidden))


def scalar_loss(y_true, y_pred):
    return tf.reduce_mean((y_true - y_pred) ** 2)


CASES = {
    "weights": (plain, {"weighted_metrics": ["accuracy"]}, {"sample_weight": np.arange(10.0)}),
    "class weights": (plain, {}, {"class_weight": {1: 3.0}, "validation_split": 0.5}),
    "a metric that is a vector": (plain, {"metrics": ["F1Score"]}, {}),
    "vector logs in a loop": (plain, {"metrics": ["F1Score"], "steps_per_execution": 3}, {}),
    "xla": (plain, {"jit_compile": True, "steps_per_execution": 2}, {}),
    "a loss that reduces itself": (plain, {"loss": scalar_loss}, {}),
    "a summed loss": (plain, {"loss": keras.losses.MeanSquaredError(reduction="sum")}, {}),
    "outputs": (two_outputs, {"loss": ["mse", "mae"], "loss_weights": [1, 3]}, {"y": [Y, Y]}),
    "no labels": (unlabelled, {"loss": None}, {"y": None}),
    "an absent input": (optional, {}, {"x": {"a": X, "b": None}}),
}


@pytest.mark.parametrize("case", CASES)
def test_the_same_weights_and_logs_as_stock_keras(case):
    make, compile_options, fit_options = CASES[case]
    results = []
    for cls in (keras.Model, kp.Model):
        model = make(cls)
        model.set_weights([np.abs(w) for w in toys.with_fixed_weights(model).get_weights()])
        options = {"loss": "categorical_crossentropy"} | compile_options
        model.compile(keras.optimizers.Adam(0.1), **options)
        options = {"x": X, "y": Y, "batch_size": 5, "shuffle": False} | fit_options
        results.append((model.fit(epochs=2, verbose=0, **options).history, model.get_weights()))
    tf.nest.map_structure(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-4), *results)


def test_a_generator_and_a_schedule_callback():
    model = plain(kp.Model)
    model.compile("sgd", "mse")
    schedule = keras.callbacks.LearningRateScheduler(lambda epoch: 0.5**epoch)
    batches = ((X, Y) for _ in range(100))
    history = model.fit(batches, epochs=2, steps_per_epoch=3, callbacks=[schedule], verbose=2)
    assert history.history["learning_rate"] == [1, 0.5]
    assert int(model.optimizer.iterations) == 6


def test_text_outputs_and_unused_parts():
    text = keras.Input((), dtype="string", name="text")
    model = kp.Model(text, kp.layers.Tokenize()(text))
    data = tf.data.Dataset.from_tensor_slices(["a b", "c"]).batch(1)
    data = data.map(lambda x: {"text": x, "none": None, "scalar": 1})
    assert model.predict(data, verbose=0).to_list() == [[b"a", b"b"], [b"c"]]
