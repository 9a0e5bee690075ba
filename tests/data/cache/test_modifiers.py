import hypothesis
import hypothesis.strategies as st
import numpy as np
import pytest

from kerasprefetch.data import cachers, modifiers

EVERY = set(range(30))


def kept(modifier, length=30):
    modifier.cacher.clear()
    for i in range(length):
        modifier[i] = -i
    indices = {i for i in range(length) if i in modifier.cacher}
    assert indices == {i for i in range(length) if i in modifier}
    assert all(modifier[i] == -i for i in indices)
    return indices


@pytest.mark.parametrize(
    ("p", "length", "count"),
    [
        (0, 9, 0),
        (1, 9, 9),
        (0.29, 100, 29),
        (np.float32(0.29), 100, 29),
        (1 / 3, 3, 1),
        (0.5, 9, 4),
    ],
)
def test_percentages_split_the_data_exactly(p, length, count):
    assert kept(modifiers.UpToPercentage(p, length, {}), length) == set(range(count))
    assert kept(modifiers.FromPercentage(p, length, {}), length) == set(range(count, length))


def test_every_whole_percentage_of_100():
    counts = [modifiers.UpToPercentage(n / 100, 100, {}).index for n in range(101)]
    assert counts == list(range(101))


class Multiples(modifiers.Modifier):
    def __init__(self, n, cacher):
        self.n, self.cacher = n, cacher

    def condition(self, index):
        return index % self.n == 0


SHARED = cachers.Memory()
bounds = st.integers(0, 30)
leaves = st.one_of(
    bounds.map(lambda n: (modifiers.UpToIndex(n, SHARED), set(range(n)))),
    bounds.map(lambda n: (modifiers.FromIndex(n, SHARED), set(range(n, 30)))),
    st.sets(bounds).map(lambda s: (modifiers.Indices(SHARED, *s), s & EVERY)),
    st.sets(bounds).map(lambda s: (modifiers.Lambda(s.__contains__, SHARED), s & EVERY)),
    st.integers(1, 4).map(lambda n: (Multiples(n, SHARED), set(range(0, 30, n)))),
)


def combinations(parts):
    groups = st.lists(parts, min_size=1, max_size=3).map(lambda group: [*zip(*group, strict=True)])
    return st.one_of(
        groups.map(lambda g: (modifiers.All(*g[0]), set.intersection(*g[1]))),
        groups.map(lambda g: (modifiers.Any(*g[0]), set.union(*g[1]))),
        st.tuples(parts, parts).map(lambda p: (p[0][0] & p[1][0], p[0][1] & p[1][1])),
        st.tuples(parts, parts).map(lambda p: (p[0][0] | p[1][0], p[0][1] | p[1][1])),
    )


@hypothesis.settings(max_examples=100)
@hypothesis.given(st.recursive(leaves, combinations, max_leaves=10))
def test_combinations_agree_with_sets(case):
    modifier, expected = case
    assert kept(modifier) == expected


def test_nesting_has_no_limit():
    modifier = modifiers.Indices(SHARED, 29)
    for i in range(1000):
        modifier = (modifier | modifiers.Indices(SHARED, i % 5)) & modifiers.FromIndex(2, SHARED)
    assert kept(modifier) == {2, 3, 4, 29}


def test_a_modifier_hides_what_its_cacher_has_beyond_the_condition():
    modifier = modifiers.UpToIndex(5, modifiers.FromIndex(2, {1: "a", 3: "b", 7: "c"}))
    assert [i for i in range(9) if i in modifier] == [3]
    with pytest.raises(KeyError):
        modifier[7]


def test_different_cachers_cannot_be_combined():
    with pytest.raises(ValueError, match="share one cacher"):
        modifiers.UpToIndex(2, cachers.Memory()) | modifiers.FromIndex(5, cachers.Memory())


@pytest.mark.parametrize(
    ("name", "build"),
    [
        ("index", lambda: modifiers.UpToIndex(-1, SHARED)),
        ("index", lambda: modifiers.FromIndex(SHARED, 2)),
        ("index", lambda: modifiers.Indices(SHARED, [1, 2])),
        ("cacher", lambda: modifiers.Indices(1, 2)),
        ("p", lambda: modifiers.UpToPercentage(29, 100, SHARED)),
        ("p", lambda: modifiers.FromPercentage(float("nan"), 100, SHARED)),
        ("length", lambda: modifiers.UpToPercentage(0.5, -2, SHARED)),
        ("function", lambda: modifiers.Lambda(3, SHARED)),
        ("modifiers", modifiers.All),
        ("modifiers", lambda: modifiers.UpToIndex(1, SHARED) & SHARED),
    ],
)
def test_a_bad_argument_is_refused_by_name(name, build):
    with pytest.raises(ValueError, match=f"`{name}` must be"):
        build()
