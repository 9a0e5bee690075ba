"""Every container of the same rows gives the same tensor, or the same error."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from kerasprefetch._values import convert

IDS = tf.RaggedTensorSpec([None, None], tf.int64)
CONTAINERS = {
    "lists": list,
    "tuples": lambda rows: tuple(map(tuple, rows)),
    "object array": lambda rows: np.fromiter(rows, object, len(rows)),
    "series": pd.Series,
    "series with another index": lambda rows: pd.Series(rows, range(len(rows), 0, -1)),
    "arrow": pa.array,
    "chunked arrow": lambda rows: pa.chunked_array([pa.array(rows)[:1], pa.array(rows)[1:]]),
}
containers = pytest.mark.parametrize("hold", CONTAINERS.values(), ids=CONTAINERS)


def rows_of(values):
    return st.lists(st.lists(values, max_size=4), min_size=1, max_size=5)


@containers
@given(rows_of(st.integers(-(2**63), 2**63 - 1)))
def test_ids_keep_all_their_bits(hold, rows):
    assert convert.conform(hold(rows), IDS, "ids").to_list() == rows


@containers
@given(rows_of(st.text(max_size=3)))
def test_texts_become_their_utf8(hold, rows):
    found = convert.conform(hold(rows), tf.RaggedTensorSpec([None, None], tf.string), "words")
    assert found.to_list() == [[word.encode() for word in row] for row in rows]


@containers
@given(rows_of(st.integers(0, 9)), st.data())
def test_a_gap_is_an_error_that_names_the_input_and_the_row(hold, rows, data):
    row = data.draw(st.integers(0, len(rows) - 1))
    rows[row] = [*rows[row], None]
    with pytest.raises(ValueError, match=rf"`ids` must be ragged int64.*in row {row}$"):
        convert.conform(hold(rows), IDS, "ids")


@given(rows_of(st.integers(0, 2)))
def test_rows_survive_the_sparse_form_with_their_zeros(rows):
    sparse = convert.conform(rows, tf.SparseTensorSpec([None, None], tf.int32), "ids")
    assert convert.conform(sparse, IDS, "ids").to_list() == rows


@pytest.mark.parametrize("value", ["1", 1.5, 2**63])
def test_nothing_is_rounded_or_parsed_into_an_id(value):
    with pytest.raises(ValueError, match="in row 1"):
        convert.conform([[1], [value]], IDS, "ids")
