import tracemalloc

import hypothesis
import hypothesis.strategies as st
import numpy as np
import pytest
import tensorflow as tf

from kerasprefetch.data import cachers, modifiers
from tests.data.staging_helpers import mixed, plain


@pytest.fixture(params=["memory", "disk", "tiered"])
def make(request, tmp_path):
    return {
        "memory": cachers.Memory,
        "disk": lambda limit=None: cachers.Disk(tmp_path / "a ?#%é" / "b", limit),
        "tiered": lambda limit=None: cachers.Tiered(cachers.Memory(0), cachers.Memory(limit)),
    }[request.param]


scalars = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False)
values = st.recursive(
    scalars | st.text() | st.binary(),
    lambda inner: st.lists(inner) | st.tuples(inner) | st.dictionaries(scalars, inner),
    max_leaves=4,
)
indices = st.sampled_from([0, 1, -1, 2**63 - 1, -(2**63)])


@hypothesis.given(st.lists(st.tuples(indices, values), max_size=6))
def test_disk_behaves_like_a_dict(tmp_path, writes):
    cacher = cachers.Disk(tmp_path)
    cacher.clear()
    for index, value in writes:
        cacher[index] = value
    assert {index: cacher[index] for index, _ in writes} == dict(writes)
    assert len(cacher) == len(dict(writes))


def test_tensors_and_arrays_come_back(make):
    cacher, element = make(), mixed(tf.constant(4, tf.int64))
    cacher[np.int32(0)], cacher[tf.constant(1)] = element, [np.eye(2, dtype="f2"), np.float64(3)]
    assert plain(cacher[0]) == plain(element)
    array, scalar = cacher[1]
    assert (array.dtype, array.tolist()) == ("f2", [[1, 0], [0, 1]])
    assert (type(scalar), scalar) == (np.float64, 3)


def test_an_absent_or_cleared_index_is_a_key_error(make):
    cacher = make(1000)
    for _ in range(2):
        cacher[0], cacher.hits = bytes(700), 3
        assert (0 in cacher, 1 in cacher) == (True, False)
        cacher.clear()
        assert cacher.hits == 0
        with pytest.raises(KeyError):
            cacher[0]


@pytest.mark.parametrize("value", [bytes(3000), np.zeros(3000, "u1")], ids=["bytes", "array"])
def test_a_full_cacher_keeps_the_first_values(make, value):
    cacher = make(10_000)
    for _ in range(3):
        for i in range(9):
            cacher[i] = value
    assert [i for i in range(9) if i in cacher] in ([0, 1], [0, 1, 2])


def test_a_declined_value_takes_the_old_one_with_it(make):
    cacher = make(1000)
    cacher[0] = bytes(700)
    cacher[0] = bytes(2000)
    cacher[1] = bytes(700)
    assert (0 in cacher, 1 in cacher) == (False, True)


@pytest.mark.parametrize("size", [40, 4000])
def test_memory_stays_within_its_limit_at_ten_times_the_data(size):
    cacher = cachers.Memory(200_000)
    tracemalloc.start()
    for i in range(2_000_000 // size):
        cacher[i] = bytes(size)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert 100_000 < peak < 200_000 + 30_000


@pytest.mark.parametrize("size", [500, 2100])
def test_the_folder_stays_within_its_limit_and_shrinks_when_cleared(tmp_path, size):
    cacher = cachers.Disk(tmp_path, 300_000)
    for i in range(3_000_000 // size):
        cacher[i] = bytes(size)
    assert 200_000 < sum(file.stat().st_size for file in tmp_path.iterdir()) < 300_000 + 200_000
    cacher.clear()
    assert sum(file.stat().st_size for file in tmp_path.iterdir()) < 100_000


def test_the_first_tier_that_accepts_an_index_keeps_it():
    first, second = {}, {}
    tiered = cachers.Tiered(modifiers.Indices(first, 1), modifiers.UpToIndex(3, second))
    for i in range(4):
        tiered[i] = str(i)
    assert (first, second) == ({1: "1"}, {0: "0", 2: "2"})
    assert [tiered[i] for i in range(4) if i in tiered] == ["0", "1", "2"]


def test_bad_input_is_refused_by_name(tmp_path):
    disk, endless = cachers.Disk(tmp_path), []
    endless.append(endless)
    for name, action in [
        ("max_bytes", lambda: cachers.Memory(-1)),
        ("max_bytes", lambda: cachers.Disk(tmp_path, "1GB")),
        ("path", lambda: cachers.Disk("gs://bucket/cache")),
        ("path", lambda: cachers.Disk("")),
        ("cachers", cachers.Tiered),
        ("cachers", lambda: cachers.Tiered([disk])),
        ("index", lambda: disk["0; DROP TABLE entries"]),
        ("index", lambda: disk[2**63]),
        ("value", lambda: disk.__setitem__(0, object())),
        ("value", lambda: disk.__setitem__(0, endless)),
    ]:
        with pytest.raises(ValueError, match=f"`{name}` must be"):
            action()
