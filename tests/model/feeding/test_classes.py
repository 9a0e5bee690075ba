import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import kerasprefetch as kp
from tests.model import toys

X = np.array([[1.0, 2, 3], [3, 1, 1], [0, 1, 0], [2, 2, 5]], "f")


def model_of(names=("tea", "soup", "jam"), multi_label=False):
    x = keras.Input((3,), name="x")
    scores = keras.layers.Dense(3, kernel_initializer="identity")(x)
    model = kp.Model(x, scores, class_names=names, multi_label=multi_label)
    loss = keras.losses.BinaryCrossentropy(True) if multi_label else toys.logits_loss()
    model.compile(keras.optimizers.SGD(0.0), loss)
    return model


def loss_of(model, x, y=None, **options):
    return model.fit(x, y, verbose=0, **options).history["loss"][0]


def test_labels_are_names_or_ids_in_any_container():
    model, names = model_of(), ["jam", "tea", "soup", "tea"]
    rows = tf.data.Dataset.from_tensor_slices(({"x": X}, toys.ragged([[name] for name in names])))
    found = [loss_of(model, X, y) for y in (names, pd.Categorical(names), [2, 0, 1, 0])]
    found += [loss_of(model, rows.batch(3)), loss_of(model, iter([(X, names)]))]
    assert found == pytest.approx([toys.crossentropies(X, [2, 0, 1, 0]).mean()] * 5)


def test_names_that_are_numbers_are_not_taken_for_positions():
    history = model_of([2, 1, 5]).fit(X, [5, 2, 1, 2], validation_split=0.5, verbose=0).history
    expected = toys.crossentropies(X, [2, 0, 1, 0]).reshape(2, 2).mean(1)
    assert [*history["loss"], *history["val_loss"]] == pytest.approx(expected)


def test_an_unknown_label_lists_the_known_ones():
    known = r"one of the classes \[.{1,2}tea.{1,2}, .{1,2}soup"
    with pytest.raises(ValueError, match=f"{known}.*'pie' in row 2"):
        model_of().fit(X, ["tea", "tea", "pie", "tea"], verbose=0)
    with pytest.raises(tf.errors.InvalidArgumentError, match=f"{known}.*pie"):
        model_of().fit(tf.data.Dataset.from_tensors((X[:1], ["pie"])), verbose=0)
    with pytest.raises(ValueError, match=r"multi_label=True.*2 in row 1"):
        model_of().fit(X[:2], [["tea"], ["tea", "jam"]], verbose=0)
    with pytest.raises(ValueError, match="`class_weight` must be"):
        model_of().fit(X[:1], ["tea"], class_weight={"pie": 2}, verbose=0)
    with pytest.raises(ValueError, match="distinct names"):
        model_of(["tea", "tea", "jam"])


def test_class_weight_by_name_and_balanced():
    model, names, each = (
        model_of(),
        ["jam", "tea", "soup", "tea"],
        toys.crossentropies(X, [2, 0, 1, 0]),
    )
    assert loss_of(model, X, names, class_weight={"tea": 3}) == pytest.approx(
        np.mean(each * [1, 3, 1, 3])
    )
    rows = tf.data.Dataset.from_tensor_slices((X, names)).batch(3)
    expected = np.mean(each * [4 / 3, 2 / 3, 4 / 3, 2 / 3])
    assert loss_of(model, rows, class_weight="balanced") == pytest.approx(expected)
    with pytest.raises(ValueError, match="can be read twice"):
        model.fit(iter([(X, names)]), class_weight="balanced")


def test_each_label_of_a_row_counts_in_its_weight():
    hot = np.array([[1, 0, 1], [0, 0, 0], [0, 1, 1], [1, 0, 0]])
    each = np.log1p(np.exp(np.where(hot, -X, X))).mean(1)
    model, expected = model_of(multi_label=True), np.mean(each * [5.5, 1, 5, 2])
    for y in (hot, [["jam", "tea"], [], ["soup", "jam", "jam"], ["tea"]]):
        assert loss_of(model, X, y, class_weight={0: 2, "jam": 9}) == pytest.approx(expected)


def test_names_are_saved_and_exported_and_a_users_own_attribute_is_left_alone(tmp_path):
    model_of(multi_label=True).save(tmp_path / "model.keras")
    model = keras.saving.load_model(tmp_path / "model.keras")
    assert (model.class_names, model.class_names.multi_label) == (["tea", "soup", "jam"], True)
    assert kp.serving.load(model.export(tmp_path / "a"))(X[:1])["labels"] == [
        ["jam", "soup", "tea"]
    ]
    model.class_names = ["own"]
    assert kp.serving.load(model.export(tmp_path / "b"))(X[:1]) == X[:1].tolist()
