import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file

from undula import signals
from undula.errors import UndulaError
from undula.nn.soap import SoapOptimiser
from undula.waves import PRESETS, HiddenWaves, ModelConfig, Resources, TrainingConfig, train
from undula.waves.codec import LEVEL_ONE, Coder
from undula.waves.nn.pyramid import Lapping
from undula.waves.pixels import from_bytes
from undula.waves.training.first_weights import start_as_dct
from undula.waves.training.learner import choose_micro_batch, learning_rate
from undula.waves.windows import encode_samples

SHORT = TrainingConfig(steps=4, batch_size=4, crop=2, validations=1, precision="float32")
PYRAMID = {"encoder": "pyramid", "decoder": "pyramid"}
LEVELS = {"paths": 1, "channels": 96} | PYRAMID


class Stop(Exception):
    pass


def weights(folder):
    return HiddenWaves.from_pretrained(folder).state_dict()


def test_training_learns_and_keeps_its_best_model(photo_folder, tiny, tmp_path):
    config = replace(SHORT, steps=60, validations=3, learning_rate=0.01)
    result = train([photo_folder], tmp_path, tiny, config)

    history = json.loads((tmp_path / "history.json").read_text())["history"]
    assert [point["step"] for point in history] == [20, 40, 60]
    assert history[-1]["training_psnr"] > history[0]["training_psnr"] + 3
    assert result.psnr == max(point["psnr"] for point in history)
    assert HiddenWaves.from_pretrained(tmp_path).config == tiny
    for picture in ("samples.png", "curves.png"):
        with Image.open(tmp_path / picture) as image:
            assert np.ptp(np.asarray(image)) > 100


@pytest.mark.parametrize(
    "changes",
    [
        {"precision": "bfloat16"},
        {"optimiser": "adamw", "augmentation": "resized-crop"},
        {"noise": 0.1, "augmentation": "varied", "graphics": 0.5},
    ],
)
def test_an_interrupted_run_resumes_exactly(photo_folder, tiny, tmp_path, changes):
    config = replace(SHORT, steps=12, **changes)
    whole = train([photo_folder], tmp_path / "whole", tiny, config)

    def interrupt(record, steps):
        if record.step == 11:
            raise Stop

    often, seen = Resources(checkpoint_every=5), []
    with pytest.raises(Stop):
        train([photo_folder], tmp_path / "parts", tiny, config, often, observer=interrupt)
    parts = train(
        [photo_folder], tmp_path / "parts", tiny, config, observer=lambda r, _: seen.append(r.step)
    )

    assert seen == [10, 11, 12]
    assert parts.psnr == whole.psnr
    torch.testing.assert_close(
        weights(tmp_path / "parts"), weights(tmp_path / "whole"), rtol=0, atol=0
    )


def test_a_run_with_a_budget_resumes_exactly(photo_folder, tiny, tmp_path):
    def interrupt(record, steps):
        if record.step == 3:
            raise Stop

    run = replace(tiny, budget=16, **LEVELS), replace(SHORT, half=True)
    train([photo_folder], tmp_path / "whole", *run)
    with pytest.raises(Stop):
        train(
            [photo_folder], tmp_path / "a", *run, Resources(checkpoint_every=2), observer=interrupt
        )
    assert train([photo_folder], tmp_path / "a", *run).latent_size == 4096
    torch.testing.assert_close(weights(tmp_path / "a"), weights(tmp_path / "whole"), rtol=0, atol=0)


def test_a_model_with_levels_starts_better_than_a_block_dct(astronaut):
    model = HiddenWaves(ModelConfig(codec=True, width=48, blocks=1, map_size=2, **LEVELS))
    start_as_dct(model, image := from_bytes(astronaut)[None])
    errors = []
    for lapped in (True, False):
        for layer in model.modules():
            if isinstance(layer, Lapping) and not lapped:
                torch.nn.init.zeros_(layer.change)
        latent = model.initial_conditions(image)
        latent[..., 8:-1] = model.offset[:, 8:-1]
        errors.append((model.decode(latent) - image).square().mean())
    assert errors[0] < 0.92 * errors[1]


def test_a_pyramid_starts_nearly_as_good_as_principal_components(astronaut):
    model = HiddenWaves(ModelConfig(paths=1, channels=16, width=48, blocks=1, **PYRAMID))
    start_as_dct(model, image := from_bytes(astronaut)[None])
    patches = torch.pixel_unshuffle(image, 16)[0].flatten(1)
    least = torch.linalg.eigvalsh(patches.cov())[:-16].sum() / len(patches)
    assert (model(image) - image).square().mean() < 1.1 * least


def test_a_codec_learns_to_spend_fewer_bytes(photo_folder, tiny, tmp_path):
    still = replace(SHORT, steps=1, learning_rate=0)
    train([photo_folder], tmp_path / "0", replace(tiny, codec=True, **LEVELS), still)
    start = HiddenWaves.from_pretrained(tmp_path / "0")
    for name, weight in start.entropy_model.state_dict().items():
        if name.endswith("head.bias"):
            weight.chunk(2)[1].add_(2)  # Scales that are far too wide.
    config = replace(SHORT, steps=25, warmup=0.3)
    train([photo_folder], tmp_path / "1", start.config, config, start=start)
    photo = signals.read(photo_folder / "05.png")
    before, after = (
        len(Coder(model).encode(encode_samples(model, photo), LEVEL_ONE // 2)[0].data)
        for model in (start, HiddenWaves.from_pretrained(tmp_path / "1"))
    )
    assert after < 0.7 * before


def test_a_run_from_a_model_goes_on_from_its_weights(photo_folder, tiny, tmp_path):
    config = replace(SHORT, steps=30, learning_rate=0.01)
    first = train([photo_folder], tmp_path / "first", tiny, config)
    start, timed = (
        HiddenWaves.from_pretrained(tmp_path / "first"),
        replace(SHORT, steps=0, time=0.2),
    )
    timed = replace(timed, learning_rate=1e-6)
    second = train([photo_folder], tmp_path / "second", tiny, timed, start=start)
    assert second.seconds >= 0.2
    assert second.psnr == pytest.approx(first.psnr, abs=0.1)
    with pytest.raises(UndulaError, match=f"start {start.fingerprint()[:12]}, not None"):
        train([photo_folder], tmp_path / "second", tiny, timed)
    with pytest.raises(UndulaError, match="keeps its architecture"):
        train([photo_folder], tmp_path / "third", replace(tiny, paths=2), timed, start=start)


def test_a_different_run_is_refused_unless_forced(photo_folder, tiny, tmp_path):
    folder, fewer = tmp_path / "model", shutil.copytree(photo_folder, tmp_path / "fewer")
    (fewer / "00.png").unlink()
    train([photo_folder], folder, tiny, SHORT)
    for data, model, config, message in [
        (photo_folder, replace(tiny, paths=2), SHORT, "paths 4, not 2"),
        (photo_folder, tiny, replace(SHORT, seed=1), "seed 0, not 1"),
        (fewer, tiny, SHORT, "other images"),
    ]:
        with pytest.raises(UndulaError, match=message):
            train([data], folder, model, config)
    train([photo_folder], folder, replace(tiny, paths=2), SHORT, force=True)
    assert HiddenWaves.from_pretrained(folder).config.paths == 2


def test_a_model_without_a_checkpoint_is_not_overwritten(photo_folder, random_model, tmp_path):
    model = random_model()
    model.save_pretrained(tmp_path)
    with pytest.raises(UndulaError, match="--force"):
        train([photo_folder], tmp_path, model.config, SHORT)


def test_unreadable_images_are_skipped_and_counted(photo_folder, tiny, tmp_path):
    data = shutil.copytree(photo_folder, tmp_path / "data")
    (data / "empty.jpg").touch()
    (data / "cut.png").write_bytes((data / "00.png").read_bytes()[:200])
    result = train([data], data / "model", tiny, replace(SHORT, steps=0, epochs=1))
    assert (result.images, result.steps, len(result.skipped)) == (14, 4, 2)
    assert "cut.png" in result.skipped[0]
    # The run's own pictures lie among the data, and must not change it.
    assert train([data], data / "model", tiny, replace(SHORT, steps=0, epochs=1)) == result


def test_one_image_is_too_few(photo_folder, tiny, tmp_path):
    with pytest.raises(UndulaError, match="too few"):
        train([photo_folder / "00.png"], tmp_path, tiny, SHORT)


def test_resources_do_not_change_the_result(photo_folder, tiny, tmp_path):
    config = replace(SHORT, optimiser="adamw")
    frugal = Resources(micro_batch=3, recompute=True, workers=1)
    train([photo_folder], tmp_path / "plain", tiny, config)
    train([photo_folder], tmp_path / "frugal", tiny, config, frugal)
    torch.testing.assert_close(weights(tmp_path / "frugal"), weights(tmp_path / "plain"))


def test_by_default_only_the_paper_preset_splits_its_batch_on_a_cpu():
    sizes = {
        name: min(
            choose_micro_batch(model, training.crop**2, torch.device("cpu")), training.batch_size
        )
        for name, (model, training) in PRESETS.items()
    }
    assert sizes == {name: pair[1].batch_size for name, pair in PRESETS.items()} | {"paper": 2}


def test_divergence_stops_the_run(photo_folder, tiny, tmp_path):
    with pytest.raises(UndulaError, match="lower --learning-rate"):
        train([photo_folder], tmp_path, tiny, replace(SHORT, learning_rate=1e6))


@pytest.mark.parametrize(("schedule", "later"), [("linear", 0.75), ("cosine", 0.5 + 0.5**1.5)])
def test_the_learning_rate_rises_and_decays(schedule, later):
    config = TrainingConfig(learning_rate=1.0, warmup=0.2, schedule=schedule)
    rates = [learning_rate(config, step, 100) for step in (0, 19, 40, 60, 100)]
    assert rates == pytest.approx([0.05, 1.0, later, 0.5, 0.0])


def test_soap_beats_adam_on_correlated_inputs():
    torch.manual_seed(0)
    rotation = torch.linalg.qr(torch.randn(12, 12)).Q
    inputs = torch.randn(256, 12) * torch.logspace(0, -2, 12) @ rotation
    target, losses = torch.randn(12, 5), []
    for make in (SoapOptimiser, torch.optim.Adam):
        weight = torch.zeros(12, 5, requires_grad=True)
        optimiser = make([weight], lr=0.1, betas=(0.9, 0.9))
        for step in range(300):
            optimiser.param_groups[0]["lr"] = 0.1 * (1 - step / 300)
            optimiser.zero_grad()
            loss = (inputs @ (weight - target)).square().mean()
            loss.backward()
            optimiser.step()
        losses.append(loss.item())
    assert losses[0] < losses[1] / 10


def test_a_forced_run_leaves_the_old_model_whole_until_it_ends(photo_folder, tiny, tmp_path):
    train([photo_folder], tmp_path, tiny, SHORT)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    other = [photo_folder], tmp_path, replace(tiny, paths=2), replace(SHORT, validations=4)

    def interrupt(record, steps):
        with pytest.raises(UndulaError, match="Another command"):
            train(*other, force=True)
        if record.step == 2:
            raise Stop

    with pytest.raises(Stop):
        train(*other, force=True, observer=interrupt)
    assert {path: path.read_bytes() for path in before} == before
    seen = []
    train(*other, observer=lambda record, _: seen.append(record.step))
    assert (seen, HiddenWaves.from_pretrained(tmp_path).config.paths) == ([2, 3, 4], 2)
    assert set(tmp_path.iterdir()) == set(before)


def test_a_run_that_the_first_release_began_ends_as_it_would_have(tmp_path):
    golden = Path(__file__).parent / "golden"
    model = ModelConfig(channels=4, paths=1, patch=8, map_size=4, width=2, blocks=2)
    folder, seen = shutil.copytree(golden / "run", tmp_path / "run"), []
    config = replace(SHORT, steps=14, batch_size=2)
    train([golden / "photos"], folder, model, config, observer=lambda r, _: seen.append(r.step))
    assert seen == [12, 13, 14]
    expected = load_file(golden / "finished.safetensors")
    torch.testing.assert_close(dict(weights(folder)), expected, atol=1e-4, rtol=0)
