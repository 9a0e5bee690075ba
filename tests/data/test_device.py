import keras
import numpy as np
import pytest
import tensorflow as tf

import kerasprefetch as kp
from kerasprefetch._values import nests
from kerasprefetch.data.device import placement
from tests.data.staging_helpers import integers, listed, mixed, plain

DEVICES = ["CPU:1", *(["GPU:0"] if tf.config.list_physical_devices("GPU") else [])]


@pytest.fixture(params=DEVICES)
def device(request):
    return request.param


def assert_placed(element, device):
    for tensor in nests.flatten(element):
        on_host = tensor.dtype == tf.string
        assert tensor.backing_device.endswith("CPU:0" if on_host else device)


def test_numeric_parts_are_on_the_device_and_nothing_else_changes(device):
    source = tf.data.Dataset.range(4).map(mixed)
    placed = source.apply(kp.data.prefetch_to_device(device))
    assert placed.element_spec == source.element_spec
    assert len(placed) == tf.data.experimental.cardinality(placed) == 4
    for _ in range(2):
        elements = list(placed)
        assert listed(elements) == listed(source)
        assert_placed(elements, device)


@pytest.mark.parametrize(
    "value",
    [
        lambda: tf.ragged.constant([[[1.0, 2.0]], []], ragged_rank=1),
        lambda: tf.RaggedTensor.from_uniform_row_length(tf.ragged.constant([[1.0], []]), 2),
        lambda: tf.sparse.from_dense([[0.0, 1.0]]),
        lambda: (tf.constant(1.0),),
    ],
)
def test_bare_parts_keep_their_shape(device, value):
    source = tf.data.Dataset.from_tensors(value())
    (element,) = source.apply(kp.data.prefetch_to_device(device))
    assert plain(element) == plain(value())
    assert tf.nest.flatten(element)[0].shape == tf.nest.flatten(value())[0].shape
    assert_placed(element, device)


def test_rows_sliced_from_a_ragged_tensor(device):
    rows = tf.data.Dataset.from_tensor_slices(tf.ragged.constant([[1.0, 2.0], []]))
    assert listed(rows.apply(kp.data.prefetch_to_device(device))) == listed(rows)


def test_placement_outlasts_later_steps(device):
    placed = tf.data.Dataset.range(9).apply(kp.data.prefetch_to_device(device))
    later = placed.filter(lambda i: i > 1).skip(1).take(2).repeat(2).map(mixed).prefetch(1)
    assert placement(later) == f"/device:{device}"
    assert_placed(list(later), device)
    assert listed(later) == [plain(mixed(tf.constant(i, tf.int64))) for i in (3, 4, 3, 4)]


def test_other_transforms_read_it_on_the_host(device):
    source = tf.data.Dataset.range(4).map(lambda i: mixed(i)["ragged"])
    batched = source.apply(kp.data.prefetch_to_device(device)).batch(2)
    assert placement(batched) is None
    assert listed(batched) == listed(source.batch(2))


def test_its_iterator_feeds_a_function_traced_once(device):
    source = tf.data.Dataset.range(3).map(mixed)
    placed = source.apply(kp.data.prefetch_to_device(device))
    step = tf.function(lambda iterator: iterator.get_next_as_optional().get_value())
    for _ in range(2):
        iterator = iter(placed)
        assert [plain(step(iterator)) for _ in range(3)] == listed(source)
    assert step.experimental_get_tracing_count() == 1


def test_each_epoch_is_shuffled_anew(device):
    placed = tf.data.Dataset.range(30).shuffle(30, seed=1).apply(kp.data.prefetch_to_device(device))
    first, second = integers(placed), integers(placed)
    assert first != second
    assert sorted(first) == sorted(second) == list(range(30))


def test_errors_keep_their_type(device):
    missing = tf.data.TextLineDataset("absent.txt").apply(kp.data.prefetch_to_device(device))
    with pytest.raises(tf.errors.NotFoundError, match=r"absent\.txt"):
        list(missing)


class RowSums(keras.layers.Layer):
    def __init__(self):
        super().__init__()
        self.supports_jit = False

    def call(self, rows):
        return tf.reduce_sum(rows, axis=1)[:, None]

    def compute_output_spec(self, rows):
        return keras.KerasTensor((None, 1))


@pytest.mark.parametrize("steps_per_execution", [1, 2])
def test_fit_evaluate_and_predict_give_the_same_numbers(device, steps_per_execution):
    rows = tf.ragged.constant([[1.0, 2.0], [], [3.0], [0.5, 0.5, 1.0], [2.0], [1.0]])
    source = tf.data.Dataset.from_tensor_slices((rows, [0, 1, 0, 1, 1, 0])).ragged_batch(2)

    def run(dataset):
        dense = keras.layers.Dense(1, kernel_initializer="ones")
        model = keras.Sequential([keras.Input((None,), ragged=True), RowSums(), dense])
        model.compile("sgd", "mse", steps_per_execution=steps_per_execution)
        model.fit(dataset, epochs=2, class_weight={0: 1.0, 1: 2.0}, shuffle=False, verbose=0)
        return [model.evaluate(dataset, verbose=0), *model.predict(dataset, verbose=0)[:, 0]]

    placed = source.apply(kp.data.prefetch_to_device(device))
    np.testing.assert_allclose(run(placed), run(source), rtol=1e-5)


def test_the_default_is_the_first_gpu_or_a_plain_prefetch():
    placed = tf.data.Dataset.range(3).apply(kp.data.prefetch_to_device())
    assert placement(placed) == ("/device:GPU:0" if "GPU:0" in DEVICES else None)
    assert integers(placed) == [0, 1, 2]


@pytest.mark.parametrize(
    "name",
    [
        "/cpu:2",
        "/job:localhost/replica:0/task:0/device:CPU:2",
        tf.config.LogicalDevice("/device:CPU:2", "CPU"),
    ],
)
def test_every_spelling_of_a_device(name):
    placed = tf.data.Dataset.range(3).apply(kp.data.prefetch_to_device(name))
    assert placement(placed) == "/device:CPU:2"


@pytest.mark.parametrize("name", ["GPU:99", "CPU:7", "/job:other/device:CPU:1", "a b:c", "", 0])
def test_an_unknown_device_is_refused(name):
    with pytest.raises(ValueError, match=r"`device` must be None or one of .*CPU:1"):
        kp.data.prefetch_to_device(name)


@pytest.mark.parametrize("size", [0, -2, 1.5, True])
def test_a_bad_buffer_size_is_refused(size):
    with pytest.raises(ValueError, match="`buffer_size`"):
        kp.data.prefetch_to_device(buffer_size=size)
