import tensorflow as tf

from kerasprefetch._compat import transforms as _compat


def test_light_interleave_equals_the_stock_one():
    def rows(i):
        return tf.data.Dataset.range(i).map(lambda j: {"i": i, "j": j})

    source = tf.data.Dataset.range(5)
    ours, stock = _compat.light_interleave(source, rows, 2), source.interleave(rows, 2)
    assert ours.element_spec == stock.element_spec
    assert list(ours.as_numpy_iterator()) == list(stock.as_numpy_iterator())
