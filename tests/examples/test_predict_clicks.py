import re

import keras
import pytest

from examples import predict_clicks


@pytest.mark.skipif(not hasattr(keras.optimizers, "MultiOptimizer"), reason="Needs a newer Keras.")
def test_the_second_day_continues_from_the_first_and_is_exported(tmp_path, capsys):
    auc = predict_clicks.main(["--rows", "5000", "--batch-size", "64", "--export", str(tmp_path)])
    printed = capsys.readouterr().out
    assert auc["day=1 before"] < 0.6 < auc["day=2 before"] < auc["day=2 after"]
    assert auc["day=1 after"] > 0.72
    assert re.findall(r"(\d+) users", printed) == ["200", "250"]
    assert "synthetic" in printed
    assert (tmp_path / "saved_model.pb").exists()
