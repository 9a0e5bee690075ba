import keras
import numpy as np
import pytest
import tensorflow as tf

import kerasprefetch as kp
from kerasprefetch.model.feeding.feed import DatasetFeed
from tests.model import toys
from tests.model.toys import CLASSES, IDS, TEXTS, ragged


def names(model):
    return [type(x).__name__ for x in model.layers if not isinstance(x, keras.layers.InputLayer)]


def train(model, data, **kwargs):
    model.compile(keras.optimizers.SGD(0.5), toys.logits_loss())
    model.fit(data, epochs=2, shuffle=False, verbose=0, **kwargs)
    return model.get_weights()


def sequential(*layers):
    return toys.with_fixed_weights(keras.Sequential([keras.Input((), dtype="string"), *layers]))


def test_training_the_rest_on_staged_preprocessing_trains_the_whole(tmp_path):
    def make():
        layers = kp.layers.Tokenize(), kp.layers.NGramHashing(64), kp.layers.EmbeddingBag(64, 3)
        return sequential(*layers)

    model = make()
    preprocess, rest = kp.split_model(model)
    assert names(rest) == ["EmbeddingBag"]
    train(rest, toys.texts().apply(kp.data.stage(preprocess)))
    toys.assert_same_weights(model.get_weights(), train(make(), toys.texts()))

    expected = rest(preprocess(TEXTS))
    served = tf.saved_model.load(kp.export(model, tmp_path / "out")).serve(tf.constant(TEXTS))
    np.testing.assert_allclose(served, expected, atol=1e-6)
    model.save(tmp_path / "model.keras")
    reloaded = keras.saving.load_model(tmp_path / "model.keras")
    np.testing.assert_allclose(reloaded(tf.constant(TEXTS)), expected, atol=1e-6)


def branching(cls):
    text = keras.Input((), dtype="string", name="text")
    ids = keras.Input((None,), dtype="int64", ragged=True, name="ids")
    size = keras.Input((1,), name="size")
    tokens, table = kp.layers.Tokenize()(text), kp.layers.EmbeddingBag(16, 3)
    words = keras.layers.StringLookup(vocabulary=["w1", "w2", "w7"])(tokens)
    bigrams = kp.layers.RaggedHashing(16)(kp.layers.Bigrams()(tokens))
    sizes = keras.layers.Dense(3)(keras.ops.log1p(size))
    total = keras.layers.Add()([table(words), table(bigrams), table(ids), sizes])
    return toys.with_fixed_weights(cls({"text": text, "ids": ids, "size": size}, total))


def test_several_inputs_and_branches():
    x = {"text": TEXTS, "ids": ragged(IDS, tf.int64), "size": np.arange(9.0, dtype="f")[:, None]}
    data = toys.batches(x, CLASSES)
    expected = train(branching(keras.Model), data)
    toys.assert_same_weights(train(branching(kp.Model), data), expected)

    model = branching(keras.Model)
    preprocess, rest = kp.split_model(model)
    assert sorted(names(rest)) == ["Add", "Dense", "EmbeddingBag"]
    assert sorted(tensor.ragged for tensor in rest.inputs) == [False, True, True, True]
    train(rest, data.map(preprocess))
    toys.assert_same_weights(model.get_weights(), expected)


class Double(keras.Layer):
    def call(self, x):
        return x * 2


class Noisy(keras.Layer):
    def call(self, x):
        return tf.cond(tf.size(x) > 0, lambda: x + tf.random.normal([]), lambda: x)


class DoubleInTraining(keras.Layer):
    def call(self, x, training=False):
        return x * 2 if training else x


class Declared(DoubleInTraining):
    stageable = True


class NoisyHeir(Declared):
    def call(self, x):
        return x + tf.random.normal([])


class Barred(Double):
    stageable = False


class Penalised(keras.Layer):
    def call(self, x):
        self.add_loss(tf.reduce_sum(x))
        return x * 2


class Scaled(keras.Layer):
    def build(self, shape):
        self.scale = self.add_weight((), "ones", trainable=False)

    def call(self, x):
        return x * self.scale


class Counting(Scaled):
    def call(self, x):
        self.scale.assign_add(1.0)
        return x * 2


def reading(head):
    return keras.layers.Lambda(lambda x: x + head.bias, output_shape=(2,))


def python(x):
    return tf.ensure_shape(tf.numpy_function(np.abs, [x], x.dtype, stateful=False), x.shape)


@pytest.mark.parametrize(
    ("make", "moves"),
    [
        (lambda _: Double(), True),
        (lambda _: Declared(), True),
        (lambda _: keras.layers.Lambda(tf.abs), True),
        (lambda _: keras.layers.Normalization(mean=1.0, variance=4.0), True),
        (lambda _: keras.layers.Dense(2, trainable=False), True),
        (lambda _: keras.Sequential([Double(), keras.layers.ReLU()]), True),
        (lambda _: keras.layers.Dense(2), False),
        (lambda _: keras.layers.Dropout(0.5), False),
        (lambda _: keras.layers.Dropout(0.5, trainable=False), False),
        (lambda _: keras.layers.GaussianNoise(1.0), False),
        (lambda _: keras.layers.BatchNormalization(center=False, scale=False), False),
        (lambda _: keras.layers.ActivityRegularization(l1=1.0), False),
        (lambda _: keras.layers.Lambda(lambda x: x + keras.random.normal((1,))), False),
        (lambda _: keras.layers.Lambda(python), False),
        (lambda _: keras.Sequential([DoubleInTraining(), Double()]), False),
        (lambda _: Noisy(), False),
        (lambda _: NoisyHeir(), False),
        (lambda _: DoubleInTraining(), False),
        (lambda _: Barred(), False),
        (lambda _: Penalised(), False),
        (lambda _: Scaled(), False),
        (lambda _: Counting(trainable=False), False),
        (lambda _: keras.layers.Lambda(lambda x, training=None: x * (2 + bool(training))), False),
        (reading, False),
    ],
)
def test_only_pure_layers_move(make, moves):
    head = keras.layers.Dense(2)
    head.build((None, 2))
    x, layer, after = keras.Input((2,)), make(head), Double()
    model = keras.Model(x, head(after(layer(x))))
    _, rest = kp.split_model(model)
    assert (layer in rest.layers, after in rest.layers) == (not moves, not moves)
    assert not any(isinstance(loss, tf.Tensor) for loss in model.losses)


def test_a_nested_model_is_cut_inside():
    inner, text = toys.classifier(), keras.Input((), dtype="string")
    model = toys.with_fixed_weights(kp.Model(text, keras.layers.Dense(3)(inner(text))))
    preprocess, rest = kp.split_model(model)
    assert preprocess(TEXTS).dtype.is_integer
    np.testing.assert_allclose(rest(preprocess(TEXTS)), model(TEXTS), atol=1e-6)
    expected = train(model, toys.texts(), split=False)
    toys.assert_same_weights(train(toys.with_fixed_weights(model), toys.texts()), expected)


def test_masks_survive_the_cut():
    ids = keras.Input((None,), dtype="int64")
    frozen = keras.layers.Embedding(8, 3, mask_zero=True, trainable=False)
    masked_by_layer = kp.Model(ids, keras.layers.GRU(2)(frozen(ids)))
    masked_by_input = kp.Model(ids, kp.layers.EmbeddingBag(8, 2)(kp.layers.RaggedHashing(8)(ids)))
    rows = ragged([[1, 2, 3], [4]], tf.int64)
    for model, x in [(masked_by_layer, rows.to_tensor()), (masked_by_input, rows)]:
        preprocess, rest = kp.split_model(model)
        staged = tf.data.Dataset.from_tensors(x).map(preprocess).get_single_element()
        for found in (rest(staged), model.predict(x, verbose=0)):
            np.testing.assert_allclose(found[1:], model([[4]]), atol=1e-6)


def test_a_model_with_no_preprocessing_is_its_own_rest():
    model = toys.tagger()
    preprocess, rest = kp.split_model(model)
    assert preprocess(IDS).to_list() == IDS
    assert rest(IDS).to_list() == model(IDS).to_list()


@pytest.mark.parametrize("model", [toys.SubclassedTagger, keras.Sequential, dict])
def test_a_model_with_no_graph_is_refused(model):
    with pytest.raises(ValueError, match="`model` must be a functional or sequential model"):
        kp.split_model(model())


@pytest.mark.parametrize("split", [True, False])
def test_fit_preprocesses_in_the_pipeline_and_keeps_the_placement(split):
    graphs, devices = {}, []

    class Spy(keras.Layer):
        def call(self, x):
            graphs[self.name] = tf.compat.v1.get_default_graph()
            return x

    first, last, x = Spy(name="first"), Spy(name="last"), keras.Input((2,))
    first.stageable = True
    model = kp.Model(x, last(keras.layers.Dense(3)(first(x))))
    data = toys.batches(np.ones((9, 2), "f"), CLASSES).apply(kp.data.prefetch_to_device("CPU:1"))

    def peek(step, logs):
        devices.extend(tensor.backing_device for tensor in next(iterators[0], ()))

    iterators, start = [], DatasetFeed.start_pass
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(DatasetFeed, "start_pass", lambda f: (start(f), iterators.append(f.iterator)))
        spy = keras.callbacks.LambdaCallback(on_train_batch_end=peek)
        train(model, data, split=split, class_weight={0: 2.0}, callbacks=[spy])
    assert (graphs["first"] is not graphs["last"]) == split
    assert {device[-5:] for device in devices} == {"CPU:1"}
