"""The recommenders and the question classifier, which share one process without Keras."""

import keras
import numpy as np
import tensorflow as tf

import kerasprefetch as kp
from examples import classify_questions, recommend
from tests.layers.contract import assert_close, to_lists
from tests.serving import without_keras


def test_each_example_learns_and_answers_alike_everywhere(tmp_path):
    classifier, accuracy = classify_questions.main([])
    assert accuracy == 1
    recommender, recalls = recommend.main([])
    assert recalls["model"] > 0.5 > 3 * recalls["most popular"]
    assert recalls["next-item"] > 0.5
    next_item, recalls = recommend.main(["--recipe", "next-item", "--epochs", "1", "--dev"])
    assert "two-tower" not in recalls

    viewers = {
        "history": tf.ragged.constant([[8, 0, 16], []], tf.int64),
        "movie": tf.constant([24, 1], tf.int64),
        "genres": tf.constant(["Genre 0|Film", ""]),
        "title": tf.constant(["No 24", ""]),
    }
    cases = {}
    for name, model, inputs in (
        ("classifier", classifier, tf.constant(["Can it sleep?", ""])),
        ("recommender", recommender, viewers),
        ("next_item", next_item, viewers["history"]),
    ):
        expected, path = model(inputs), tmp_path / name
        model.save(tmp_path / "model.keras")
        restored = keras.saving.load_model(tmp_path / "model.keras", compile=False)
        assert_close(to_lists(restored(inputs)), to_lists(expected))
        cases[name] = without_keras.Case(kp.export(model, path), inputs, expected, atol=1e-4)
    without_keras.check(cases)


def test_the_classifier_reads_a_table(tmp_path):
    (tmp_path / "t.csv").write_text("kind,words\n" + "q,Is it?\ns,It is.\nx,Go!\n" * 40)
    model, accuracy = classify_questions.main(
        ["--data", str(tmp_path / "t.csv"), "--columns", "words", "kind"]
    )
    assert (model.output.shape[1], accuracy) == (3, 1)


def test_the_recommender_sees_only_the_past(tmp_path):
    (tmp_path / "movies.csv").write_text('movieId,title,genres\n5,"A, The",X|Y\n9,B,Y\n7,C,Z\n')
    (tmp_path / "ratings.csv").write_text(
        "userId,movieId,rating,timestamp\n1,5,4,100\n1,7,4,30\n1,9,4,9\n2,5,4,20\n"
    )
    movies, ratings = recommend.read_movielens(tmp_path)
    assert movies["title"].tolist() == ["A, The", "B", "C"]
    assert ratings == [(1, 1), (2, 0), (1, 2), (1, 0)]
    assert recommend.histories(ratings, 1).to_list() == [[], [], [1], [2]]
    assert recommend.histories(ratings, 9, start=3).to_list() == [[1, 2]]


def test_recall_leaves_out_what_the_viewer_has_rated():
    ratings = [(1, 0), (1, 10), (2, 10)]
    assert recommend.recall_at_10(lambda _: -np.arange(20), ratings, start=1) == 0.5
