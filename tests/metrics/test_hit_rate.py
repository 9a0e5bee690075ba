import math

import keras
import numpy as np
import pytest
import tensorflow as tf

import kerasprefetch as kp

BIG = 2**24


def test_hits_are_weighted_and_discounted_and_large_ids_stay_apart():
    truth, ids = np.array([[BIG + 1], [5], [6]]), np.array([[BIG, BIG + 1], [5, 1], [1, -1]])
    assert float(kp.metrics.HitRate()(truth, ids, [1, 2, 5])) == 3 / 8
    config = keras.metrics.serialize(kp.metrics.HitRate(discounted=True))
    ndcg = keras.metrics.deserialize(config)(truth, ids)
    assert float(ndcg) == pytest.approx((1 / math.log2(3) + 1) / 3)


@pytest.mark.parametrize(
    ("truth", "ids"), [([1], [[0.5]]), ([[1, 2]], [[1, 2]]), (tf.ragged.constant([[1]]), [[1]])]
)
def test_scores_and_several_true_ids_are_refused(truth, ids):
    with pytest.raises(ValueError, match="HitRate `hit_rate` takes"):
        kp.metrics.HitRate()(truth, ids)


def test_an_unknown_item_does_not_match_the_filler_of_a_short_list():
    assert float(kp.metrics.HitRate()([-1, 3], [[3, -1], [3, -1]])) == 0.5


def test_one_true_id_is_not_repeated_for_several_rows():
    with pytest.raises(tf.errors.InvalidArgumentError, match="numbers of rows"):
        kp.metrics.HitRate()([3], [[3, 1], [3, 2]])
