import keras
import tensorflow as tf

from kerasprefetch._compat import layers as compat


def test_constructor_arguments_are_recorded_when_plain():
    assert compat.constructor_arguments(keras.layers.Dense(3))["units"] == 3
    assert compat.constructor_arguments(keras.layers.Dense(3, tf.nn.relu)) is None


def test_only_the_losses_added_inside_the_block_are_discarded():
    layer = keras.layers.Identity()
    layer.add_loss(tf.constant(1.0))
    with compat.discarding_losses(layer):
        layer.add_loss(tf.constant(2.0))
    assert layer.losses == [1.0]


def test_operation_types_are_those_of_the_nodes_of_a_model():
    x = keras.Input((None, 2))
    y = keras.activations.relu(keras.ops.rsqrt(keras.ops.cast(keras.ops.gelu(x + x), "float32")))
    model = keras.Model(x, y[:, 0])
    known = compat.operation_types("Add Gelu Cast Rsqrt ReLU GetItem Unknown")
    assert {type(operation) for operation in model.operations[1:]} == set(known)


def test_it_is_known_whether_a_model_overrides_the_training_of_a_node():
    x = keras.Input((100,))
    model = keras.Model(x, keras.layers.Dropout(0.5)(x, training=True))
    kept_all = model(tf.ones([1, 100]), training=False).numpy().all()
    assert kept_all == compat.model_overrides_training()
