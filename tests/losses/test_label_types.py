import numpy as np
import pytest
import tensorflow as tf

import kerasprefetch as kp

modes = pytest.mark.parametrize("run", [lambda fn: fn, tf.function], ids=["eager", "traced"])
PREDICTIONS = [[0.25], [0.5]]


@modes
@pytest.mark.parametrize(
    "parity",
    [
        lambda y, p: tf.cast(tf.cast(y, tf.int64) % 2, p.dtype),
        lambda y, p: tf.gather([0.0, 1], y % 2),
    ],
)
def test_large_ids_stay_distinct(run, parity):
    labels = tf.constant([[2**24 + 1], [2**40 + 1]], tf.int64)
    assert run(kp.losses.PerToken(parity))(labels, tf.constant(PREDICTIONS)) == 1


@modes
@pytest.mark.parametrize(
    ("loss", "expected"),
    [
        (lambda y, p: y - p, 1.125),
        (lambda y, p: tf.cast(tf.cast(p, y.dtype) + y, p.dtype), 1.875),
        (lambda y, p: tf.cast(tf.reduce_mean(y), p.dtype), 1.5),
        (lambda y, p: tf.cast(y * tf.cast(0.5, y.dtype), p.dtype), 0.75),
    ],
)
def test_a_loss_that_was_written_for_floats_gets_floats(run, loss, expected):
    found = run(kp.losses.PerToken(loss))(tf.constant([[1], [2]]), tf.constant(PREDICTIONS))
    np.testing.assert_allclose(found, expected)
