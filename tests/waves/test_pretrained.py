import json

import pytest
import torch

from undula.errors import UndulaError
from undula.waves import HiddenWaves, pretrained
from undula.waves.pixels import capped_psnr, from_bytes, to_bytes

RELEASED = {
    ("codec-1", 65536): "9e0c72a690b466de74f69e082143b34c2b94a13aadc1ee8cdb0b1326aefeb95a",
    ("sizes-1", 2048): "17cd310c8d269da277b11106423d69647bb7cb787d62f5d95ffda3c8fa63fdee",
    ("sizes-1", 4096): "387c06414bedf3d07467a5e8f40a120e139ff593dd11bd515e3e68c88ae3fcaa",
    ("sizes-1", 8192): "2329bd5425b23228d9245083edf19a96061b42382ab5b861b9a56b1ead8833b8",
    ("sizes-1", 16384): "65fed5005fe99bf635c0d5d8f755faffd0d3cf64da8d7e2ac45fb1d0faf86f1c",
    ("small-1", 8192): "ef306dd2404d467f7b3dbde371de47a131062a603d6be2d4ebe08a404f148d2f",
    ("whole-1", 4096): "0d425be15aed5600b27ed1dbc1af4a2348f21700b339cee406c9fa09f50b595f",
}
"""Users' files name these models. Add to the list; never change or remove an entry."""


def test_released_models_are_all_there_unchanged():
    folders = list(pretrained.BUNDLED.iterdir())
    found = {
        (folder.name, size): HiddenWaves.from_pretrained(
            folder.name, latent_size=size
        ).fingerprint()
        for folder in folders
        for size in pretrained.configurations(folder)
    }
    assert found == RELEASED == {model: name for name, model in pretrained.RELEASED.items()}
    assert all("undula waves train" in (folder / "README.md").read_text() for folder in folders)
    assert sum(file.stat().st_size for file in pretrained.BUNDLED.glob("*/*")) <= 30_000_000


def test_released_model_still_computes_what_it_did(astronaut):
    model, photo = HiddenWaves.from_pretrained("small-1"), astronaut[:256, 128:384]
    latent = model.encode(from_bytes(photo)[None])
    assert latent.numel() == 8192
    assert capped_psnr(photo, to_bytes(model.decode(latent)[0])) == pytest.approx(30.383, abs=0.01)


def test_a_saved_model_comes_back_the_same(random_model, tmp_path):
    model, images = random_model(speeds="real", pooling="attention"), torch.rand(1, 3, 32, 32)
    model.save_pretrained(tmp_path / "new" / "model")
    loaded = HiddenWaves.from_pretrained(str(tmp_path / "new" / "model"))
    assert (loaded.config, loaded.fingerprint()) == (model.config, model.fingerprint())
    assert torch.equal(loaded(images), model(images))


def test_the_hash_covers_weights_and_settings(random_model):
    models = random_model(), random_model(seed=1), random_model(starts="corners")
    assert len({model.fingerprint() for model in models}) == 3


def test_saving_replaces_a_model_only_by_force(random_model, tmp_path):
    first, second = random_model(), random_model(seed=1)
    first.save_pretrained(tmp_path)
    with pytest.raises(UndulaError, match="already exists"):
        second.save_pretrained(tmp_path)
    assert HiddenWaves.from_pretrained(tmp_path).fingerprint() == first.fingerprint()
    second.save_pretrained(tmp_path, force=True)
    assert HiddenWaves.from_pretrained(tmp_path).fingerprint() == second.fingerprint()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"channels": 100_000}, "do not fit"),
        ({"paths": -1}, "paths"),
        ({"novelty": 1}, "upgrade Undula"),
    ],
)
def test_an_edited_configuration_is_refused(random_model, tmp_path, changes, message):
    random_model().save_pretrained(tmp_path)
    stored = json.loads((tmp_path / "config.json").read_text())
    stored["model"] |= changes
    (tmp_path / "config.json").write_text(json.dumps(stored))
    with pytest.raises(UndulaError, match=message):
        HiddenWaves.from_pretrained(tmp_path)


@pytest.mark.parametrize("name", ["config.json", "model.safetensors"])
def test_a_cut_off_file_is_refused(random_model, tmp_path, name):
    random_model().save_pretrained(tmp_path)
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:-20])
    with pytest.raises(UndulaError, match=f"{name} cannot be read"):
        HiddenWaves.from_pretrained(tmp_path)


def test_a_folder_without_a_model_is_refused(tmp_path):
    with pytest.raises(UndulaError, match="is not a model"):
        HiddenWaves.from_pretrained(tmp_path)
