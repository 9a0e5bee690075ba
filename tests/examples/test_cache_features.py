import re

from examples import cache_features


def test_it_learns_and_a_second_run_encodes_only_what_was_in_memory(tmp_path, capsys):
    for encoded in (80, 20):
        cache_features.main(["--cache", str(tmp_path), "--samples", "80"])
        printed = capsys.readouterr().out
        assert float(re.search(r"accuracy: (\S+)", printed)[1]) > 0.9
        assert f"encoded: {encoded}," in printed
