import keras
import tensorflow as tf

from kerasprefetch._compat import graphs as _compat


def test_a_captured_handle_leads_to_its_variable_or_table():
    variable, constant = tf.Variable(1), tf.constant([1] * 1000)
    table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["a"], [1]), 0)
    function = tf.function(lambda: variable + table.lookup(tf.constant("a")) + constant)
    owners = map(_compat.owner_of, function.get_concrete_function().captured_inputs)
    assert {id(owner) for owner in owners} == {id(variable), id(table), id(None)}


def test_keras_reads_a_copied_mask():
    masked = keras.layers.Masking()(tf.constant([[[4.0], [0.0]]]))
    copy = _compat.copy_keras_mask(masked, tf.identity(masked))
    assert float(keras.layers.GlobalAveragePooling1D()(copy)[0, 0]) == 4


def test_an_input_can_be_replaced_while_tracing():
    @tf.function
    def two():
        result = tf.identity(tf.constant(1))
        _compat.replace_input(result.op, 0, tf.constant(2))
        return result

    assert int(two()) == 2


def test_a_custom_gradient_can_be_dropped():
    @tf.function
    def triple(x):
        y = tf.custom_gradient(lambda x: (3 * x, lambda upstream: 0 * upstream))(x)
        _compat.drop_custom_gradient(y.op)
        return y

    assert [
        op.type
        for op in triple.get_concrete_function(tf.TensorSpec([])).graph.get_operations()
        if "_gradient_op_type" in op.node_def.attr
    ] == []
