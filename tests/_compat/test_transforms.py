"""Pins what the batching transforms rely on in TensorFlow."""

import tensorflow as tf

from kerasprefetch._compat import transforms as _compat


def test_light_map_takes_any_nest_whole_and_keeps_options_and_cardinality():
    options = tf.data.Options()
    options.deterministic = False
    source = tf.data.Dataset.from_tensor_slices(([1, 2], tf.ragged.constant([[[3]], []]), None))
    mapped = _compat.light_map(source.with_options(options), lambda element: element[::-1])
    assert [(z, r.to_list(), int(n)) for z, r, n in mapped] == [(None, [[3]], 1), (None, [], 2)]
    assert len(mapped) == 2
    assert mapped.options().deterministic is False


def test_light_map_runs_control_flow():
    def double_up_to_ten(n):
        (n,) = tf.while_loop(lambda n: n < 10, lambda n: [2 * n], [n])
        return tf.cond(n == 16, lambda: -n, lambda: n)

    doubled = _compat.light_map(tf.data.Dataset.range(2, 4), double_up_to_ten)
    assert list(doubled.as_numpy_iterator()) == [-16, 12]


def test_light_map_skips_grappler():
    def add_and_take_away(x):
        return (x + 1e30) + -1e30

    # Grappler adds the two constants first, which saves `x` from being rounded away.
    source = tf.data.Dataset.from_tensors(1.0)
    assert float(source.map(add_and_take_away).get_single_element()) == 1
    assert float(_compat.light_map(source, add_and_take_away).get_single_element()) == 0


def test_light_map_can_declare_a_dense_result_ragged():
    spec = tf.RaggedTensorSpec([None], tf.int64, 0)
    (batch,) = _compat.light_map(tf.data.Dataset.range(3), tf.range, spec).batch(3)
    assert batch.to_list() == [[], [0], [0, 1]]


def test_light_scan_carries_its_state():
    zero = tf.constant(0, tf.int64)
    sums = _compat.light_scan(tf.data.Dataset.range(4), zero, lambda s, n: (s + n, s + n))
    assert (len(sums), list(sums.as_numpy_iterator())) == (4, [0, 1, 3, 6])


def test_light_unbatch_claims_a_cardinality_that_is_never_checked():
    source = tf.data.Dataset.from_tensors(tf.ragged.constant([[1], [2, 3]]))
    rows = _compat.light_unbatch(source, 5)
    assert (len(rows), [row.numpy().tolist() for row in rows]) == (5, [[1], [2, 3]])
    assert _compat.light_unbatch(source, None).cardinality() == tf.data.UNKNOWN_CARDINALITY


def test_mark_last_marks_the_last_element_alone():
    for count, marks in [(0, []), (1, [True]), (3, [False, False, True])]:
        marked = _compat.mark_last(tf.data.Dataset.range(count))
        assert len(marked) == count
        assert list(marked.as_numpy_iterator()) == list(enumerate(marks))
