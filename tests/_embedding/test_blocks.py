import keras
import numpy as np
import pytest
import tensorflow as tf

import kerasprefetch as kp
from kerasprefetch._embedding import blocks, initial, replicated
from tests.versions import needs_recent_keras

VECTORS = np.random.default_rng(0).normal(size=(50, 3))


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(blocks, "_VALUES_PER_BLOCK", 64)
    monkeypatch.setattr(initial, "_MAX_VALUES_AT_ONCE", 64)


@pytest.mark.parametrize(
    "name", ["uniform", "normal", "truncated_normal", "glorot_uniform", "he_normal", "orthogonal"]
)
def test_a_table_made_in_blocks_follows_its_initializer(name):
    table = kp.layers.RaggedEmbedding(400, 8, name).embeddings.numpy()
    expected = keras.initializers.get(name)((400, 8)).numpy()
    assert table.std() == pytest.approx(expected.std(), rel=0.06)
    assert len(np.unique(table, axis=0)) == 400


def test_a_seed_decides_the_table():
    first, again, other = (
        kp.layers.RaggedEmbedding(50, 3, keras.initializers.RandomNormal(seed=seed)).embeddings
        for seed in (1, 1, 2)
    )
    assert np.array_equal(first, again) and not np.array_equal(first, other)


def model_with(**options):
    bag = kp.layers.EmbeddingBag(options.pop("rows", 50), 3, **options)
    model = keras.Sequential([keras.Input((None,), dtype="int64"), bag])
    model.compile(kp.optimizers.LazyAdam(), "mse")
    model.optimizer.build(model.trainable_weights)
    return model


@pytest.mark.parametrize(
    ("name", "dtype", "options"),
    [
        ("m.weights.h5", "float32", {}),
        ("m.weights.h5", "bfloat16", {}),
        ("m.keras", "float64", None),
        ("m.weights.json", "float32", {"max_shard_size": 1e-6}),
    ],
)
def test_pretrained_vectors_and_optimizer_state_survive_each_file(name, dtype, options, tmp_path):
    model, loaded = model_with(weights=VECTORS, dtype=dtype), model_with(dtype=dtype)
    model.optimizer.variables[-1].assign(VECTORS**2)
    path = tmp_path / name
    model.save(path) if options is None else model.save_weights(path, **options)
    loaded.load_weights(path)
    for variable, values in (
        (loaded.weights[0], VECTORS),
        (loaded.optimizer.variables[-1], VECTORS**2),
    ):
        np.testing.assert_array_equal(variable.numpy(), tf.cast(values, dtype).numpy())


def test_a_table_of_another_size_refuses_the_file(tmp_path):
    model_with().save_weights(tmp_path / "m.weights.h5")
    with pytest.raises(ValueError, match=r"must have the shape \(51, 3\)"):
        model_with(rows=51).load_weights(tmp_path / "m.weights.h5")


@needs_recent_keras("offers no safe way to read a part of a weight")
def test_saving_and_loading_never_hold_the_whole_table(tmp_path, monkeypatch):
    model, sizes = model_with(), []
    for module, name in ((np, "array"), (np, "empty")):
        real = getattr(module, name)

        def spy(*args, real=real, **kwargs):
            sizes.append((array := real(*args, **kwargs)).size)
            return array

        monkeypatch.setattr(module, name, spy)
    model.save_weights(tmp_path / "m.weights.h5")
    model.load_weights(tmp_path / "m.weights.h5")
    assert max(sizes) < VECTORS.size


@pytest.mark.parametrize("strings", [[], [b""], [b"a\x00\xff", b"", "zoë".encode(), b""]])
def test_strings_survive_the_form_in_which_workers_exchange_them(strings):
    data = replicated.to_bytes(tf.constant(strings, tf.string))
    assert replicated.from_bytes(*data).numpy().tolist() == strings
