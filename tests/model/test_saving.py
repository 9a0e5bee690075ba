import keras
import pytest

from tests.model import toys


@pytest.mark.parametrize(
    ("method", "name"), [("save", "m.keras"), ("save_weights", "m.weights.h5")]
)
def test_the_earlier_file_is_whole_until_the_new_one_is(method, name, tmp_path, monkeypatch):
    model, path = toys.tagger(), tmp_path / name
    getattr(model, method)(path)
    path.chmod(0o640)
    before = path.read_bytes()

    def die(store):
        assert path.read_bytes() == before  # What a kill would leave.
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setitem(vars(model.layers[-1]), "save_own_variables", die)
        getattr(model, method)(path)
    assert (list(tmp_path.iterdir()), path.read_bytes()) == ([path], before)

    model.set_weights([model.get_weights()[0] + 1])
    getattr(model, method)(path)
    (other := toys.tagger()).load_weights(path)
    toys.assert_same_weights(other.get_weights(), model.get_weights())
    assert path.stat().st_mode & 0o777 == 0o640


def test_a_link_a_folder_and_shards(tmp_path):
    model = toys.classifier()
    (tmp_path / "link.keras").symlink_to(tmp_path / "blob")
    for _ in range(2):
        model.save(tmp_path / "link.keras")
        model.save(tmp_path / "folder", zipped=False)
        model.save_weights(tmp_path / "m.weights.json", max_shard_size=5e-7)
    assert (tmp_path / "link.keras").is_symlink()
    copies = [keras.saving.load_model(tmp_path / name) for name in ("link.keras", "folder")]
    copies.append(keras.models.clone_model(model))
    copies[-1].load_weights(tmp_path / "m.weights.json")
    for each in copies:
        toys.assert_same_weights(each.get_weights(), model.get_weights())
