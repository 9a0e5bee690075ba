import numpy as np
import tensorflow as tf

from examples import query_embedding


def test_it_equals_the_raw_ops():
    queries, model = tf.ragged.constant(query_embedding.QUERIES), query_embedding.build_model()
    marked = tf.concat([tf.fill([3, 1], "#"), queries, tf.fill([3, 1], "#")], axis=1)
    bigrams = tf.strings.join([marked[:, :-1], marked[:, 1:]], "+")
    ids = tf.strings.to_hash_bucket_fast(tf.concat([queries, bigrams], axis=1), 1024)
    (table,) = model.get_weights()
    assert table.shape == (1024, 4)
    np.testing.assert_allclose(model(queries), tf.reduce_mean(tf.gather(table, ids), 1), atol=1e-7)


def test_it_prints_the_ids_of_the_guide(capsys):
    query_embedding.main()
    assert "[[564, 205], [820, 180, 993, 739]]" in capsys.readouterr().out
