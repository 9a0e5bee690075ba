import json

import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from kerasprefetch._values import spec_json

SHAPES = st.lists(st.none() | st.integers(0, 3), min_size=2, max_size=3)
DTYPES = st.sampled_from([tf.string, tf.int64, tf.float32])
SPLITS = st.sampled_from([tf.int32, tf.int64])
NESTS = st.recursive(
    st.none()
    | st.builds(tf.TensorSpec, st.none() | SHAPES, DTYPES)
    | st.builds(tf.SparseTensorSpec, SHAPES, DTYPES)
    | st.builds(tf.RaggedTensorSpec, SHAPES, DTYPES, st.just(1), SPLITS),
    lambda part: st.lists(part) | st.tuples(part, part) | st.dictionaries(st.text(), part),
    max_leaves=5,
)


@given(NESTS)
def test_a_nest_of_specs_survives_json(spec):
    assert spec_json.load(json.loads(json.dumps(spec_json.dump(spec)))) == spec
