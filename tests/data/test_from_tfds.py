import sys

import pytest
import tensorflow as tf

import kerasprefetch as kp
from tests.data.source_helpers import columns, elements

pytest.importorskip("tensorflow_datasets")

from tests.data import tiny_tfds


@pytest.fixture(scope="module")
def builder(tmp_path_factory):
    return tiny_tfds.prepared(tmp_path_factory.mktemp("tfds"))


def test_a_name_is_prepared_and_every_feature_arrives(tmp_path):
    dataset, info = kp.data.from_tfds("tiny_sentences", "test", data_dir=tmp_path, with_info=True)
    expected = [tiny_tfds.example(i) for i in range(20, 24)]
    expected = tf.nest.map_structure(lambda v: v.encode() if isinstance(v, str) else v, expected)
    assert sorted(elements(dataset), key=lambda row: row["id"]) == expected
    assert dataset.cardinality() == 4
    assert info.features["label"].names == ["even", "odd"]
    batches = columns(dataset.apply(kp.data.ragged_batch(3)))
    assert batches["chars"] == [tiny_tfds.example(i)["chars"] for i in batches["id"]]


def test_slices_and_lists_of_splits(builder):
    parts = kp.data.from_tfds(builder.data_dir, ["train[:25%]", "train[25%:]+test"])
    assert [part.cardinality() for part in parts] == [5, 19]
    assert sorted(row["id"] for part in parts for row in elements(part)) == list(range(24))
    assert kp.data.from_tfds(builder, "all").cardinality() == 24


def test_supervised_pairs(builder):
    pairs = elements(kp.data.from_tfds(builder, "test", as_supervised=True))
    assert sorted(pairs) == [(b"", 0), (b"ab", 1), (b"ab c", 0), (b"ab c ", 1)]


def test_shuffled_files_are_seeded_and_new_each_epoch(builder):
    def epochs():
        dataset = kp.data.from_tfds(builder, "train", shuffle_files=True, seed=1)
        return [tuple(row["id"] for row in elements(dataset)) for _ in range(3)]

    orders = epochs()
    assert orders == epochs()
    assert len(set(orders)) > 1
    assert all(sorted(order) == list(range(20)) for order in orders)


def test_bad_arguments_are_named(builder, monkeypatch):
    with pytest.raises(ValueError, match=r"\['test', 'train'\].*dev"):
        kp.data.from_tfds(builder, "dev")
    with pytest.raises(ValueError, match="`split` must be"):
        kp.data.from_tfds(builder, None)
    with pytest.raises(ValueError, match="name_or_builder"):
        kp.data.from_tfds(3, "train")
    monkeypatch.setitem(sys.modules, "tensorflow_datasets", None)
    with pytest.raises(ImportError, match=r"kerasprefetch\[tfds\]"):
        kp.data.from_tfds(builder, "train")
