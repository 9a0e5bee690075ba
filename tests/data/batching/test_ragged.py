import gc

import hypothesis
import hypothesis.strategies as st
import pytest
import tensorflow as tf

import kerasprefetch as kp
from tests.data.batching import records


def test_every_kind_of_part_arrives_in_order():
    source, variable = records.changeable_rows()
    batches = source.map(records.every_kind).apply(kp.data.ragged_batch(3))

    @hypothesis.settings(max_examples=10)
    @hypothesis.given(st.lists(st.integers(0, 5), max_size=8))
    def check(lengths):
        variable.assign(lengths)
        elements = [records.expected(*row) for row in enumerate(lengths)]
        wanted = [elements[start : start + 3] for start in range(0, len(lengths), 3)]
        assert [records.unbatch(batch) for batch in batches] == wanted

    check()


def test_variable_axes_become_ragged_and_fixed_ones_stay():
    spec = records.rows([1]).map(records.every_kind).apply(kp.data.ragged_batch(2)).element_spec
    assert spec["dense"] == (
        tf.RaggedTensorSpec([None, None, None], tf.float32, 2),
        tf.RaggedTensorSpec([None, 2, None], tf.bool, 2),
        tf.RaggedTensorSpec([None, None, 2], tf.int64, 1),
    )
    assert spec["letters"] == tf.RaggedTensorSpec([None, None, None], tf.int64, 2, tf.int64)
    assert spec["fixed"] == tf.TensorSpec([None, 2], tf.int32)
    assert spec["sparse"] == tf.SparseTensorSpec([None, None], tf.int64)


@pytest.mark.parametrize("splits", [tf.int32, tf.int64])
@pytest.mark.parametrize("lists", [[[1], [], [2, 3]], [[[1], []], [], [[2, 3]]]])
def test_slices_of_a_ragged_tensor_come_back_together(lists, splits):
    slices = tf.data.Dataset.from_tensor_slices(tf.ragged.constant(lists, row_splits_dtype=splits))
    (batch,) = slices.apply(kp.data.ragged_batch(3))
    assert batch.to_list() == lists
    assert batch.row_splits.dtype == tf.int64


def test_flat_values_may_vary_in_width():
    def element(n):
        return tf.RaggedTensor.from_row_lengths(tf.fill([2, n], n), [0, 2])

    (batch,) = tf.data.Dataset.range(1, 3).map(element).apply(kp.data.ragged_batch(2))
    assert batch.to_list() == [[[], [[1], [1]]], [[], [[2, 2], [2, 2]]]]


def test_slices_of_a_uniform_ragged_tensor_are_dense():
    uniform = tf.RaggedTensor.from_uniform_row_length([1, 2, 3, 4], 2)
    (batch,) = tf.data.Dataset.from_tensor_slices(uniform).apply(kp.data.ragged_batch(2))
    assert isinstance(batch, tf.Tensor)
    assert batch.numpy().tolist() == [[1, 2], [3, 4]]


def test_fixed_elements_cost_one_stock_batch():
    def ops(dataset):
        graph = tf.raw_ops.DatasetToGraphV2(input_dataset=tf.data.experimental.to_variant(dataset))
        return [node.op for node in tf.compat.v1.GraphDef.FromString(graph.numpy()).node]

    elements = tf.data.Dataset.from_tensor_slices((["a", "b"], [[1, 2], [3, 4]]))
    assert ops(elements.apply(kp.data.ragged_batch(2))) == ops(elements.batch(2))


@pytest.mark.parametrize(("drop", "count", "rows"), [(False, 3, None), (True, 2, 2)])
def test_cardinality_and_remainder(drop, count, rows):
    batches = records.rows([1, 2, 3, 4, 5]).apply(kp.data.ragged_batch(2, drop))
    assert len(batches) == len(list(batches)) == count
    assert batches.element_spec[1].shape == [rows, None]


def test_python_sources_outlive_their_own_dataset_objects():
    spec = tf.TensorSpec([None], tf.int32)
    batches = tf.data.Dataset.from_generator(lambda: [[1], [2, 3]], output_signature=spec).apply(
        kp.data.ragged_batch(2)
    )
    gc.collect()
    assert [batch.to_list() for batch in batches] == [[[1], [2, 3]]]


@pytest.mark.parametrize("size", [0, -1, 2.0, True, "2", None])
def test_bad_batch_size_is_refused(size):
    with pytest.raises(ValueError, match="`batch_size` must be an integer of at least 1"):
        kp.data.ragged_batch(size)


def test_parts_that_cannot_be_batched_are_named():
    numbers = tf.data.Dataset.range(2)
    unknown = numbers.map(lambda n: {"ids": tf.numpy_function(lambda n: n, [n], tf.int64)})
    with pytest.raises(ValueError, match=r"rank of every part.*element\['ids'\]"):
        unknown.apply(kp.data.ragged_batch(2))
    with pytest.raises(TypeError, match=r"dense, ragged, sparse and `None`.*element=DatasetSpec"):
        numbers.window(2).apply(kp.data.ragged_batch(2))
    with pytest.raises(TypeError, match=r"takes a `tf.data.Dataset`"):
        kp.data.ragged_batch(2)([[1], [2]])
