import numpy as np
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from kerasprefetch._values import batches

ROWS = st.lists(st.lists(st.integers(1, 3), max_size=3), min_size=1, max_size=5)


def batch_of(rows):
    ragged = tf.ragged.constant(rows, tf.int64, ragged_rank=1)
    return {"ragged": ragged, "sparse": ragged.to_sparse(), "dense": ragged.row_lengths()}


def assert_holds(batch, rows):
    assert batch["ragged"].to_list() == rows
    assert tf.RaggedTensor.from_sparse(batch["sparse"]).to_list() == rows
    assert np.asarray(batch["dense"]).tolist() == list(map(len, rows))


@given(ROWS, st.data())
def test_take_picks_rows_as_a_list_would(rows, data):
    places = data.draw(st.lists(st.integers(0, len(rows) - 1), max_size=6))
    taken = batches.take(batch_of(rows), tf.constant(places, tf.int32))
    assert int(batches.count(taken)) == len(places)
    assert_holds(taken, [rows[place] for place in places])


@given(ROWS, ROWS)
def test_join_adds_rows_as_lists_would_and_an_empty_batch_adds_none(first, second):
    nothing = batches.empty(batches.spec_of(batch_of(first)))
    assert_holds(batches.join([batch_of(first), nothing, batch_of(second)]), first + second)


@given(ROWS, ROWS)
def test_rows_have_the_same_hash_just_if_they_are_equal(first, second):
    hashes = [h for rows in (first, second) for h in batches.row_hashes(batch_of(rows)).numpy()]
    rows = list(map(tuple, first + second))
    assert len(set(zip(hashes, rows, strict=True))) == len(set(hashes)) == len(set(rows))
