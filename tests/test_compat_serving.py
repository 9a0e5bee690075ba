import keras
import tensorflow as tf

from kerasprefetch import _compat_serving as _compat


def test_a_captured_handle_leads_to_its_variable_or_table():
    variable, constant = tf.Variable(1), tf.constant([1] * 1000)
    table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["a"], [1]), 0)
    function = tf.function(lambda: variable + table.lookup(tf.constant("a")) + constant)
    owners = map(_compat.owner_of, function.get_concrete_function().captured_inputs)
    assert {id(owner) for owner in owners} == {id(variable), id(table), id(None)}


def test_all_layers_reaches_nested_layers():
    dense = keras.layers.Dense(1)
    outer = keras.Sequential([keras.Sequential([keras.layers.TimeDistributed(dense)])])
    assert {outer, dense} <= set(_compat.all_layers(outer))


def test_keras_reads_a_copied_mask():
    masked = keras.layers.Masking()(tf.constant([[[4.0], [0.0]]]))
    copy = _compat.copy_keras_mask(masked, tf.identity(masked))
    assert float(keras.layers.GlobalAveragePooling1D()(copy)[0, 0]) == 4
