from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

import kerasprefetch as kp
from kerasprefetch._embedding.table import Shrink
from tests.serving import without_keras
from tests.serving.models import ragged, ragged_input


def compact(table, quantize, prune, name="t"):
    layer = kp.layers.RaggedEmbedding(*table.shape, weights=table, name=name)
    return layer.table.for_export(Shrink(quantize, prune)).read


def table_with(stored, width=3):
    rng = np.random.default_rng(0)
    magnitudes = 10.0 ** rng.integers(-6, 6, (len(stored), 1))
    return (rng.normal(size=(len(stored), width)) * magnitudes * np.c_[stored]).astype("float32")


@given(st.lists(st.booleans(), min_size=1, max_size=100) | st.just([True] * 64 + [False]))
def test_pruning_changes_no_row(stored):
    table = table_with(stored)
    ids = np.arange(len(table), dtype="int32")[::-1]
    np.testing.assert_array_equal(compact(table, False, True)(ids), table[ids])


@pytest.mark.parametrize("prune", [False, True])
def test_each_value_is_within_half_a_step_of_its_own_row(prune):
    table = table_with(np.arange(40_000) % 3 > 0)
    rows = compact(table, True, prune)(np.arange(len(table))).numpy()
    half_step = np.abs(table).max(axis=1, keepdims=True) / 254
    assert np.all(np.abs(rows - table) <= half_step * 1.001)


def test_a_table_that_diverged_is_refused():
    with pytest.raises(ValueError, match='layer "words": its table holds NaN'):
        compact(np.array([[1, np.nan]], "float32"), True, True, "words")


def size(path):
    return sum(file.stat().st_size for file in Path(path, "variables").iterdir())


@pytest.mark.parametrize(
    ("quantize", "prune", "share"),
    [("int8", False, 20 / 64), (None, True, 0.5), ("int8", True, 10 / 64)],
)
def test_a_shared_table_is_stored_once_small_and_read_by_rows(quantize, prune, share, tmp_path):
    table = np.random.default_rng(0).uniform(-1, 1, (2**14, 16)).astype("float32")
    table[::2] = 0
    ids, embedding = ragged_input(), kp.layers.RaggedEmbedding(*table.shape)
    bag = kp.layers.EmbeddingBag(*table.shape, "mean", shared_with=embedding)
    model = keras.Model(ids, {"each": embedding(ids), "mean": bag(ids)})
    embedding.set_weights([table])
    extra = {"embed": kp.trace(lambda ids: embedding(ids), [[1]])}
    path = kp.export(model, tmp_path, quantize=quantize, prune=prune, signatures=extra)

    assert size(path) < (share + 0.01) * table.nbytes
    np.testing.assert_array_equal(embedding.get_weights()[0], table)
    np.testing.assert_array_equal(model(ragged([[1]]))["mean"], table[1:2])
    predict, rows = kp.serving.load(path), [[0, 1, 2**14 - 1], [], [2]]
    result = predict(rows)
    np.testing.assert_allclose(result["each"][0], table[rows[0]], atol=0.004 if quantize else 0)
    np.testing.assert_allclose(result["mean"][0], table[rows[0]].mean(0), atol=0.004)
    assert result["mean"][1:] == [[0] * 16] * 2
    with pytest.raises(tf.errors.InvalidArgumentError, match="Input `ids`"):
        predict([[2**14]])
    # Only the checkpoint's functions may read a table whole.
    reads = [n.name for n in without_keras.nodes(path) if n.op == "ReadVariableOp"]
    assert [name for name in reads if "input_ids" in name] == []


@pytest.mark.parametrize("quantize", [None, "int8"])
def test_max_rows_keeps_the_longest_rows_of_an_untrained_table(quantize, tmp_path):
    table = np.float32([[3, 0], [0, 0], [1, 1], [0, -5], [2, 0]])
    model = keras.Sequential([ragged_input(), kp.layers.RaggedEmbedding(5, 2, weights=table)])
    predict = kp.serving.load(kp.export(model, tmp_path, quantize=quantize, max_rows=2))
    np.testing.assert_allclose(predict([range(5)])[0], table * np.c_[[1, 0, 0, 1, 0]], rtol=1e-6)


@pytest.mark.parametrize(
    "optimizer", [kp.optimizers.RowwiseAdagrad, kp.optimizers.LazyAdam, keras.optimizers.Adam]
)
def test_max_rows_prefers_the_rows_that_training_used_most(optimizer, tmp_path):
    bag = kp.layers.EmbeddingBag(3, 1, "sum", weights=np.float32([[1], [2], [3]]))
    model = kp.Model(ids := ragged_input(), bag(ids))
    model.compile(optimizer(1e-6), "mse")
    model.fit([[0] * 10 + [1]], np.zeros((1, 1)), verbose=0)
    model.save(tmp_path / "model.keras")
    restored = keras.saving.load_model(tmp_path / "model.keras")
    predict = kp.serving.load(kp.export(restored, tmp_path / "model", max_rows=1))
    np.testing.assert_allclose(predict([[0], [1], [2]]), [[1], [0], [0]], atol=1e-4)
