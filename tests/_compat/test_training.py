"""Pins what `_compat.training` relies on, so that a change in Keras or TensorFlow fails here."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import kerasprefetch as kp
from kerasprefetch._compat import training as _compat


def chain():
    layers = [keras.layers.Dense(2), keras.Sequential([keras.layers.Dropout(0.5)])]
    return keras.Sequential([keras.Input((2,)), *layers])


def test_masks_are_read_and_written_where_layers_keep_them():
    vectors = keras.layers.Embedding(3, 1, mask_zero=True)(tf.constant([[1, 0]]))
    assert _compat.get_mask(vectors).numpy().tolist() == [[True, False]]
    x = tf.constant([[[1.0], [9.0]]])
    _compat.set_mask(x, tf.constant([[True, False]]))
    assert keras.layers.GlobalAveragePooling1D()(x).numpy().tolist() == [[1]]


def test_early_stopping_learns_a_metrics_direction():
    model, metric = chain(), keras.metrics.MeanMetricWrapper(lambda y, p: p, name="own")
    _compat.copy_direction(keras.metrics.BinaryAccuracy(), metric)
    model.compile(loss="mse", metrics=[metric])
    model.test_on_batch(np.ones((1, 2)), np.ones((1, 2)))
    stop = keras.callbacks.EarlyStopping("own")
    stop.set_model(model)
    stop.on_epoch_end(0, {"own": 1.0})
    assert stop.monitor_op(2, 1)


def test_the_function_inside_a_wrapper():
    assert _compat.wrapped_function(keras.losses.Huber()) is keras.losses.huber
    assert _compat.wrapped_function(keras.metrics.MeanMetricWrapper(max)) is max


def test_a_graph_lists_its_calls_in_order_and_replays_them():
    model = chain()
    graph = _compat.graph_of(model)
    first, second = _compat.nodes_of(graph)
    assert [first.operation, second.operation] == model.layers
    assert second.input_tensors == first.outputs
    assert first.arguments.fill_in({id(graph.inputs[0]): 7})[0] == (7,)
    assert isinstance(keras.Model(model.inputs, model.outputs), _compat.functional_class())
    assert _compat.graph_of(keras.Model()) is None


def test_inner_layers_and_their_training_argument():
    model = chain()
    layers = _compat.layers_of(model)
    assert layers[0] is model
    assert model.layers[1].layers[0] in layers
    assert _compat.takes_training(model)
    assert not _compat.takes_training(keras.layers.Flatten())


def test_the_loss_and_its_logs():
    model, x = chain(), tf.ones([1, 2])
    model.compile(loss="mse", loss_weights=2.0, metrics=["mae"])
    assert float(_compat.compute_loss(model, x, x, 3 * x, None, training=True)) == 8
    assert _compat.flatten_logs(model, {"mae": 1, "loss": 2}) == [2, 1]


def test_an_optional_input():
    inputs = [keras.Input((1,), optional=optional) for optional in (True, False)]
    assert list(map(_compat.is_optional, inputs)) == [True, False]


def test_a_name_that_has_moved_is_reported_with_the_version(monkeypatch):
    model = kp.Model(x := keras.Input((1,)), keras.layers.Dense(1)(x))
    model.compile("sgd", "mse")
    monkeypatch.delattr(model, "_initial_epoch")
    with pytest.raises(RuntimeError, match=f"`_initial_epoch`.* Keras {keras.__version__}"):
        model.fit([1.0], [1.0], verbose=0)


def test_a_restored_backup_leaves_its_epoch(tmp_path):
    model, backup = chain(), keras.callbacks.BackupAndRestore(str(tmp_path))
    model.compile()
    model.optimizer.build(model.trainable_variables)
    backup.set_model(model)
    backup.on_epoch_end(4)
    backup.on_train_begin()
    assert [_compat.take_restored_epoch(model) for _ in range(2)] == [5, None]


def test_an_optimizer_can_be_kept_from_summing_over_replicas():
    strategy = tf.distribute.MirroredStrategy(["CPU:1", "CPU:2"])
    with strategy.scope():
        variable, optimizer = keras.Variable(0.0), keras.optimizers.SGD(1.0)
        optimizer.build([variable])

    def step():
        with _compat.gradients_already_summed(optimizer):
            optimizer.apply([tf.constant(1.0)], [variable])

    tf.function(lambda: strategy.run(step), autograph=False)()
    assert variable.numpy() == -1
    assert "_all_reduce_sum_gradients" not in vars(optimizer)

    spread = strategy.distribute_datasets_from_function(lambda _: tf.data.Dataset.range(2).batch(1))
    assert _compat.replica_spec(spread.element_spec) == tf.TensorSpec([None], tf.int64)
    assert _compat.workers_of(strategy) == (0, 1)


def test_files_are_dealt_out_to_workers(tmp_path):
    for name in "ab":
        (tmp_path / name).write_text(name)
    lines = tf.data.TextLineDataset([str(tmp_path / name) for name in "ab"])
    assert list(_compat.shard_files(lines, 2, 1).as_numpy_iterator()) == [b"b"]


def test_which_ops_have_state():
    assert list(map(_compat.is_stateful, ["AddV2", "RandomUniform", "Nope"])) == [False, True, True]


def test_a_flat_call_keeps_captures_and_the_outputs_structure():
    offset = tf.Variable(1)
    add = tf.function(lambda x: {"sum": x + offset}).get_concrete_function(tf.constant(0))
    assert int(_compat.flat_caller(add)(tf.constant(2))["sum"]) == 3
