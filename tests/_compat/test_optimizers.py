import keras
import numpy as np
import pytest
import tensorflow as tf

import kerasprefetch as kp
from kerasprefetch._compat import optimizers

K = keras.optimizers
MAKERS = {
    **{
        name: getattr(K, name)
        for name in ["Adadelta", "Adagrad", "AdamW", "Adamax", "Ftrl", "Lamb", "Lion", "Nadam"]
    },
    "Adam": lambda: K.Adam(amsgrad=True, gradient_accumulation_steps=2),
    "RMSprop": lambda: K.RMSprop(momentum=0.9, centered=True),
    "SGD": lambda: K.SGD(momentum=0.9),
    "LossScale": lambda: K.LossScaleOptimizer(K.Adam()),
    "RowwiseAdagrad": lambda: kp.optimizers.RowwiseAdagrad(initial_accumulator_value=0.5),
    "LazyAdam": kp.optimizers.LazyAdam,
}
if hasattr(K, "MultiOptimizer"):
    MAKERS["Multi"] = lambda: K.MultiOptimizer(K.OptimizerMap(K.Adam(), {"embed.*": K.Adagrad()}))


def variables():
    return [keras.Variable(tf.ones([n, 2]), name=name) for n, name in [(3, "w"), (5, "embeddings")]]


@pytest.mark.parametrize("make", MAKERS.values(), ids=MAKERS)
def test_all_state_of_a_table_is_found_with_its_start(make):
    optimizer, (other, table) = make(), variables()
    assert optimizers.row_state(optimizer, table) == []
    optimizer.build([other, table])
    found = optimizers.row_state(optimizer, table)
    expected = [id(state) for state in optimizer.variables if state.shape[:1] == (5,)]
    assert sorted(id(state) for state, _ in found) == sorted(expected) != []
    for state, start in found:
        np.testing.assert_allclose(state.numpy(), start)


def test_a_moving_average_starts_from_the_row_itself():
    optimizer, both = K.SGD(use_ema=True), variables()
    optimizer.build(both)
    assert [start for _, start in optimizers.row_state(optimizer, both[1])] == [None]


@pytest.mark.parametrize("name", ["Adagrad", "Nadam", "LazyAdam"])
def test_squared_gradients_grow_with_the_square(name):
    optimizer, table = MAKERS[name](), variables()[1]
    optimizer.apply([-tf.range(5.0)[:, None] * [1.0, 1.0]], [table])
    squares = optimizers.squared_gradients(optimizer, table).numpy()[:, 0]
    assert (squares[3] - squares[0]) / (squares[1] - squares[0]) == pytest.approx(9, rel=1e-3)
