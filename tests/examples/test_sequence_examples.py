"""The tagger, the question classifier and the recommender, from their files to their exports."""

import gzip

import keras
import numpy as np
import pytest
import tensorflow as tf

import kerasprefetch as kp
from examples import classify_questions, recommend, tag_tokens
from tests.layers.contract import assert_close, to_lists
from tests.serving import without_keras

CONLLU = """# text = Don't # 1
1-2\tDon't\t_\t_\t_\t_\t_\t_\t_\t_
1\tDo\tdo\tAUX\t_\t_\t0\troot\t_\t_
2\tn't\tnot\tPART\t_\t_\t1\tadvmod\t_\t_
2.1\tgo\tgo\tVERB\t_\t_\t_\t_\t_\t_

1\t#\t#\tSYM\t_\t_\t0\troot\t_\t_
"""


def test_each_example_learns_and_answers_alike_everywhere(tmp_path, capsys):
    tagger, accuracy = tag_tokens.main(["--export", str(tmp_path / "tagger")])
    assert accuracy == 1
    assert "['DET'], ['NOUN'], ['VERB'], ['PUNCT']" in capsys.readouterr().out
    classifier, accuracy = classify_questions.main([])
    assert accuracy == 1
    recommender, recalls = recommend.main([])
    assert recalls["model"] > 0.5 > 3 * recalls["most popular"]

    viewers = {
        "history": tf.ragged.constant([[8, 0, 16], []], tf.int64),
        "movie": tf.constant([24, 1], tf.int64),
        "genres": tf.constant(["Genre 0|Film", ""]),
        "title": tf.constant(["No 24", ""]),
    }
    cases = {}
    for name, model, inputs in (
        ("tagger", tagger, tag_tokens.features([[], ["A", "néwt", ""], ["Pause"]])),
        ("classifier", classifier, tf.constant(["Can it sleep?", ""])),
        ("recommender", recommender, viewers),
    ):
        expected, path = model(inputs), tmp_path / name
        model.save(tmp_path / "model.keras")
        restored = keras.saving.load_model(tmp_path / "model.keras", compile=False)
        assert_close(to_lists(restored(inputs)), to_lists(expected))
        path = path if path.exists() else kp.export(model, path)
        cases[name] = without_keras.Case(path, inputs, expected, atol=1e-4)
    without_keras.check(cases)


def test_the_tagger_reads_both_kinds_of_conll(tmp_path):
    expected = [[("Do", "AUX"), ("n't", "PART")], [("#", "SYM")]]
    (tmp_path / "a.gz").write_bytes(gzip.compress(CONLLU.encode()))
    (tmp_path / "b").write_text("Do AUX\nn't\tPART\n\n\n# SYM")
    assert [tag_tokens.read_conll(tmp_path / name) for name in ("a.gz", "b")] == [expected] * 2
    (tmp_path / "c").write_text("Do AUX\nalone\n")
    with pytest.raises(ValueError, match="line 2"):
        tag_tokens.read_conll(tmp_path / "c")
    assert tag_tokens.shape_of("McCoy-42") == "XxXx-d"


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


def test_recall_leaves_out_what_the_viewer_has_rated():
    ratings = [(1, 0), (1, 10), (2, 10)]
    assert recommend.recall_at_10(lambda _: -np.arange(20), ratings, start=1) == 0.5
