import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

import kerasprefetch as kp


@st.composite
def nested_lists(draw):
    values = draw(
        st.sampled_from(
            [st.integers(-9, 9), st.text(max_size=3), st.binary(max_size=3), st.booleans()]
        )
    )
    for _ in range(draw(st.integers(2, 4))):
        values = st.lists(values, max_size=3)
    return draw(values.filter(bool))


@given(nested_lists())
def test_equals_the_stock_constant(rows):
    ours, stock = kp.data.from_lists(rows), tf.ragged.constant(rows)
    assert tf.type_spec_from_value(ours) == tf.type_spec_from_value(stock)
    assert ours.to_list() == stock.to_list()


@pytest.mark.parametrize(
    ("rows", "dtype"),
    [
        ([[1, 0.5], []], tf.float32),
        ([[2**40], [1]], tf.int64),
        ([np.array([0.1]), np.array([0.2, 0.3])], tf.float64),
        ([np.array([1], np.int8), np.zeros(0, np.int8)], tf.int8),
        (np.arange(6, dtype=np.int64).reshape(2, 3), tf.int64),
    ],
)
def test_the_dtype_holds_the_values(rows, dtype):
    result = kp.data.from_lists(rows)
    assert result.dtype == dtype
    assert result.to_list() == [list(row) for row in rows]


def test_options():
    vectors = kp.data.from_lists([[[1, 2]], []], "int64", ragged_rank=1, row_splits_dtype=tf.int32)
    assert tf.type_spec_from_value(vectors) == tf.RaggedTensorSpec(
        [2, None, 2], "int64", 1, "int32"
    )
    assert vectors.to_list() == [[[1, 2]], []]
    assert kp.data.from_lists([], tf.string, ragged_rank=2).shape == [0, None, None]
    assert kp.data.from_lists(range(n) for n in (0, 2)).to_list() == [[], [0, 1]]
    assert kp.data.from_lists([np.array(["é"]), np.array(["ab"])]).to_list() == [
        ["é".encode()],
        [b"ab"],
    ]


def endless():
    rows = []
    rows += [rows, rows]
    return rows


@pytest.mark.parametrize(
    ("rows", "options", "complaint"),
    [
        ("abc", {}, "list of lists"),
        ([1, 2], {}, "list of lists"),
        ([[1], [[2]]], {}, "equally deep.*1"),
        ([[1], ["a"]], {}, "int, str"),
        ([[None]], {}, "NoneType"),
        ([[1.5]], {"dtype": tf.int32}, "int32.*1.5"),
        ([[300]], {"dtype": tf.uint8}, "uint8.*300"),
        ([[2**70]], {}, "out of range"),
        ([["1"]], {"dtype": tf.int32}, "int32.*str"),
        ([[1]], {"ragged_rank": 2}, "at most 1"),
        ([[[1], [2, 3]]], {"ragged_rank": 1}, "lengths differ"),
        pytest.param(endless(), {}, "at most 32 deep", id="endless"),
    ],
)
def test_bad_rows_are_refused(rows, options, complaint):
    with pytest.raises(ValueError, match=complaint):
        kp.data.from_lists(rows, **options)
