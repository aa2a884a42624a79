import json

import pytest
import torch

from undula.errors import UndulaError
from undula.waves import HiddenWaves
from undula.waves.pixels import capped_psnr, from_bytes, to_bytes
from undula.waves.pretrained import bundled_folders

RELEASED = {"small-1": "ef306dd2404d467f7b3dbde371de47a131062a603d6be2d4ebe08a404f148d2f"}
"""Users' files name these models. Add to the list; never change or remove an entry."""


def test_released_models_are_all_there_unchanged():
    folders = bundled_folders()
    found = {f.name: HiddenWaves.from_pretrained(f.name).fingerprint() for f in folders}
    assert found == RELEASED
    for folder in folders:
        assert (folder / "README.md").exists()
        assert sum(file.stat().st_size for file in folder.iterdir()) <= 5_000_000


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
