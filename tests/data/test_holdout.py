import pytest
import tensorflow as tf

import kerasprefetch as kp
from tests.data.source_helpers import elements

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

ROWS = [[n + 1, *range(1, n % 4 + 1)] for n in range(300)]


def ids():
    ragged = kp.data.from_lists(ROWS)
    return tf.data.Dataset.range(len(ROWS)).map(lambda n: ragged[n])


def firsts(batches):
    return sorted(row[0] for batch in elements(batches) for row in batch)


def test_no_row_is_on_both_sides_in_any_epoch():
    rows = tf.data.Dataset.range(2000).shuffle(2000).batch(7)
    train, held = kp.data.hold_out(rows, 0.1)
    first, second = elements(held), elements(held)
    assert all(first) and first != second
    first, second = ([row for batch in epoch for row in batch] for epoch in (first, second))
    assert sorted(first) == sorted(second)
    assert 150 < len(first) < 250
    assert sorted(first + elements(train.unbatch())) == list(range(2000))
    other = elements(kp.data.hold_out(rows, 0.1, seed=1)[1].unbatch())
    assert len(set(first) & set(other)) < 50


def test_a_rows_side_does_not_depend_on_its_batch_or_padding():
    alone = sorted(row[0] for row in elements(kp.data.hold_out(ids(), 0.3)[1]))
    assert 60 < len(alone) < 120
    for batches in (ids().apply(kp.data.ragged_batch(5)), ids().apply(kp.data.bucket_by_length(8))):
        assert firsts(kp.data.hold_out(batches.prefetch(1), 0.3)[1]) == alone
    padded = [firsts(kp.data.hold_out(ids().padded_batch(size), 0.3)[1]) for size in (1, 9)]
    assert padded[0] == padded[1]


@pytest.mark.parametrize("batched", [False, True])
def test_parts_of_every_kind_stay_together(batched):
    rows = ids().map(lambda r: ({"ids": r, "bag": tf.sparse.from_dense(r), "no": None}, r[0]))
    _, held = kp.data.hold_out(rows.apply(kp.data.ragged_batch(16)) if batched else rows, 0.2)
    found = elements(held.unbatch() if batched else held)
    assert 30 < len(found) < 90
    assert all(x["ids"] == x["bag"][1] == ROWS[y - 1] and x["no"] is None for x, y in found)


@pytest.mark.parametrize("key", ["user", ["user"], lambda x, y: x["user"]])
def test_rows_with_one_key_stay_together(key):
    rows = tf.data.Dataset.range(200).map(lambda n: ({"user": n % 20, "item": n}, n))
    train, held = kp.data.hold_out(rows.batch(9), 0.4, key=key)
    users = [{x["user"] for x, _ in elements(side.unbatch())} for side in (train, held)]
    assert users[0] and users[1] and sorted([*users[0], *users[1]]) == list(range(20))


def test_readers_tell_whether_they_yield_batches(tmp_path):
    (tmp_path / "t.csv").write_text("id\n" + "".join(f"{n}\n" for n in range(50)))
    rows = kp.data.read_table(tmp_path / "t.csv")
    expected = elements(kp.data.hold_out(rows, 0.5)[1])
    kp.data.write_tfrecords(rows, tmp_path / "records")
    for batches in (
        kp.data.read_table(tmp_path / "t.csv", batch_size=8),
        kp.data.read_table(tmp_path / "t.csv", batch_size=8, stream=True),
        kp.data.read_tfrecords(tmp_path / "records", batch_size=8),
    ):
        assert elements(kp.data.hold_out(batches.map(dict), 0.5)[1].unbatch()) == expected


def test_a_generator_must_say_whether_it_yields_batches():
    spec = tf.TensorSpec([None], tf.int32)
    unknown = tf.data.Dataset.from_generator(lambda: [range(50)], output_signature=spec)
    with pytest.warns(UserWarning, match="batched=True"):
        kp.data.hold_out(unknown, 0.5)
    assert 10 < len(elements(kp.data.hold_out(unknown, 0.5, batched=True)[1])[0]) < 40


@pytest.mark.parametrize(
    "options", [{"fraction": 0}, {"fraction": 10}, {"key": "usr"}, {"seed": -1}, {"batched": True}]
)
def test_bad_arguments_are_named(options):
    rows = tf.data.Dataset.from_tensor_slices({"user": [1]})
    with pytest.raises(ValueError, match=next(iter(options))):
        kp.data.hold_out(rows, **{"fraction": 0.5, **options})
