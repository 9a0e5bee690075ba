import collections
import itertools
import types

import pytest
import tensorflow as tf

import kerasprefetch as kp
from kerasprefetch.data import profiling
from tests.data.batching import records

LENGTHS = [1, 9, 0, 4, 2, 2, 5]
HISTOGRAM = dict(collections.Counter(LENGTHS))
PADDING = 1 - sum(LENGTHS) / (3 * 9 + 3 * 4 + 5)


@pytest.fixture
def clock(monkeypatch):
    """A clock that moves a second each time it is read, and when a test moves it."""
    clock = types.SimpleNamespace(moved=0, readings=itertools.count())
    clock.perf_counter = lambda: next(clock.readings) + clock.moved
    monkeypatch.setattr(profiling, "time", clock)
    return clock


@pytest.mark.parametrize(
    "convert",
    [
        lambda ids: ids,
        lambda ids: ids.to_tensor(),
        lambda ids: ids.to_sparse(),
        lambda ids: tf.strings.as_string(ids).to_tensor(),
        lambda ids: tf.stack([ids.to_tensor()] * 2, axis=1),
    ],
    ids=["ragged", "padded", "sparse", "strings", "second axis"],
)
def test_counts_padding_and_lengths(convert):
    batches = records.rows(LENGTHS).apply(kp.data.ragged_batch(3))
    report = kp.data.profile(batches.map(lambda number, ids: (number, None, convert(ids))))
    assert (report.elements, report.batches, report.histogram) == (7, 3, HISTOGRAM)
    assert report.padding_share == pytest.approx(PADDING)
    assert "bucket_by_length" in report.advice


@pytest.mark.parametrize("length", ["size", lambda batch: batch["size"]], ids=["key", "function"])
def test_true_lengths_tell_real_zeros_from_padding(length):
    zeros = records.rows(LENGTHS).map(lambda _, ids: {"ids": 0 * ids, "size": tf.size(ids)})
    report = kp.data.profile(zeros.padded_batch(3), length=length)
    assert report.padding_share == pytest.approx(PADDING)


def test_padding_to_a_fixed_width_is_counted():
    batches = records.rows(LENGTHS).padded_batch(3, padded_shapes=([], [10]))
    assert kp.data.profile(batches).padding_share == pytest.approx(1 - sum(LENGTHS) / 70)


@pytest.mark.parametrize("convert", [lambda *parts: parts, lambda _, ids: ids])
def test_single_elements_are_told_from_batches(convert):
    report = kp.data.profile(records.rows(LENGTHS).map(convert))
    assert (report.elements, report.batches, report.histogram) == (7, None, HISTOGRAM)
    assert report.padding_share is None
    assert "ragged_batch" in report.advice


def test_batches_with_no_variable_axis_and_empty_datasets():
    report = kp.data.profile(tf.data.Dataset.range(10).batch(4))
    assert (report.elements, report.batches, report.padding_share) == (10, 3, None)
    assert "empty" in str(kp.data.profile(records.rows([]).apply(kp.data.ragged_batch(2))))


@pytest.mark.parametrize(
    ("step_seconds", "share", "advice"), [(0, 0.5, "stage"), (98, 0.01, "model")]
)
def test_waiting_is_set_against_the_step(clock, step_seconds, share, advice):
    def step(batch):
        clock.moved += step_seconds

    report = kp.data.profile(tf.data.Dataset.range(6).batch(2), step=step, max_seconds=1000)
    assert (report.first_wait_seconds, report.wait_seconds, report.wait_share) == (1, 3, share)
    assert report.elements_per_second == 6 / (10 + 3 * step_seconds)
    assert advice in report.advice


def test_an_endless_dataset_is_read_for_max_seconds(clock):
    assert kp.data.profile(tf.data.Dataset.counter().batch(2), max_seconds=8).batches == 4


def test_the_table(clock):
    report = kp.data.profile(records.rows(LENGTHS).apply(kp.data.ragged_batch(3)), max_seconds=99)
    assert str(report).splitlines()[:-1] == [
        "elements             7, in 3 batches",
        "elements per second  1",
        "padding              47.7%",
        "waiting              3.000 s (1.000 s for the first)",
        "length 0             ###############                 1",
        "length 1             ###############                 1",
        "length 2-3           ##############################  2",
        "length 4-7           ##############################  2",
        "length 8-15          ###############                 1",
    ]


@pytest.mark.parametrize(
    "options", [{"length": "idz"}, {"step": 3}, {"max_seconds": 0}, {"batched": "yes"}]
)
def test_bad_arguments_are_named(options):
    with pytest.raises(ValueError, match=f"`{next(iter(options))}` must be"):
        kp.data.profile(records.rows([1]), **options)
