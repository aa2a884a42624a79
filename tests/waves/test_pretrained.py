import json
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from undula.errors import UndulaError
from undula.waves import HiddenWaves, pretrained
from undula.waves.latent import LatentImage
from undula.waves.pixels import capped_psnr, from_bytes, to_bytes

GOLDEN = Path(__file__).parent / "golden"
RELEASED = {
    "codec-1": "7acde7b2decbb3d25cf12df11cb4babcbabc1790a54a74fe9d74a786a065bf01",
    "sizes-1": "dcf433fb209553c5ffc202a7ebc98687d2175e1ee0d2d9112d0dd3a172e7b94b",
    "small-1": "ef306dd2404d467f7b3dbde371de47a131062a603d6be2d4ebe08a404f148d2f",
    "whole-1": "0d425be15aed5600b27ed1dbc1af4a2348f21700b339cee406c9fa09f50b595f",
}
"""Users' files name these models. Add to the list; never change or remove an entry."""


def test_released_models_are_all_there_unchanged():
    folders = list(pretrained.BUNDLED.iterdir())
    found = {each.name: HiddenWaves.from_pretrained(each.name).fingerprint() for each in folders}
    assert found == RELEASED == {model: name for name, model in pretrained.RELEASED.items()}
    assert all("undula waves train" in (folder / "README.md").read_text() for folder in folders)
    assert sum(file.stat().st_size for file in pretrained.BUNDLED.glob("*/*")) <= 30_000_000


def test_released_model_still_computes_what_it_did(astronaut):
    model, photo = HiddenWaves.from_pretrained("small-1"), astronaut[:256, 128:384]
    latent = model.encode(from_bytes(photo)[None])
    assert latent.numel() == 8192
    assert capped_psnr(photo, to_bytes(model.decode(latent)[0])) == pytest.approx(30.383, abs=0.01)


@pytest.mark.parametrize("name", ["codec-1", "sizes-1"])
def test_a_stored_file_decodes_as_it_did(name):
    decoded = LatentImage.load(GOLDEN / f"{name}.und").decode()
    with Image.open(GOLDEN / f"{name}.png") as expected:
        assert np.abs(decoded - np.asarray(expected, int)).max() <= 1


def test_a_budget_is_saved_but_is_no_part_of_the_hash(bundled, tmp_path):
    HiddenWaves.from_pretrained(latent_size=2048).save_pretrained(tmp_path)
    loaded = HiddenWaves.from_pretrained(tmp_path)
    assert (loaded.config.budget, loaded.fingerprint()) == (8, bundled.fingerprint())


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
