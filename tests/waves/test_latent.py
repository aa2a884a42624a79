from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from undula.errors import UndulaError
from undula.fields.metrics import psnr, ssim
from undula.signals import Signal, from_array
from undula.storage.container import read_container
from undula.waves import windows
from undula.waves.latent import LatentImage
from undula.waves.pixels import from_bytes

PYRAMID = {"encoder": "pyramid", "decoder": "pyramid"}
CODEC = PYRAMID | {"codec": True, "paths": 1, "channels": 96}


@pytest.fixture(scope="module")
def face(astronaut):
    return astronaut[70:161, 180:263]


def with_alpha(samples, opacity):
    signal = from_array(np.dstack([samples, np.full_like(samples[..., 0], opacity)]))
    return Signal(signal.samples, replace(signal.description, alpha=True))


@settings(max_examples=25, deadline=None, derandomize=True)
@given(
    st.tuples(st.integers(1, 130), st.integers(1, 130)),
    st.sampled_from(
        [{}, {"blocks": 4}, {"patch": 8, "map_size": 2}, {"map_size": 2}, PYRAMID, CODEC]
    ),
)
def test_windows_give_what_the_whole_image_gives(random_model, shape, changes):
    model = random_model(**changes)
    samples = np.random.default_rng(0).integers(256, size=(*shape, 3), dtype=np.uint8)
    with pytest.MonkeyPatch.context() as patch, torch.no_grad():
        patch.setattr(windows, "WINDOW", 48)
        latent = windows.encode_samples(model, from_array(samples))
        decoded = torch.full((3, *shape), torch.nan)
        for box, rgb in windows.decode_windows(model, latent, shape):
            decoded[:, *box] = rgb
        torch.testing.assert_close(latent, model.encode(from_bytes(samples)[None])[0])
        torch.testing.assert_close(decoded, model.decode(latent[None], shape)[0])


def test_the_paper_decoder_sees_no_further_than_it_says(random_model):
    decoder = random_model(decoder="paper", map_size=2).decoder
    maps = torch.randn(1, 8, 1, 14)
    changed = maps.clone()
    changed[..., 0] += 1
    columns = (decoder(changed) != decoder(maps)).any(2).any(1)[0].nonzero()
    assert 8 < columns.max() < 8 + decoder.reach


@pytest.mark.parametrize("blocks", [1, 4])
@pytest.mark.parametrize("kind", [PYRAMID, CODEC])
def test_a_pyramid_sees_no_further_than_it_says(random_model, blocks, kind):
    model = random_model(blocks=blocks, **kind).double()
    images = torch.randn(1, 3, 16, 256).double()
    maps = torch.randn(1, model.config.channels, 4, 64).double()
    features, pixels = model.encoder(images.requires_grad_()), model.decoder(maps.requires_grad_())
    (seen,) = torch.autograd.grad(features[..., 0].sum(), images)
    assert seen.any(2).any(1)[0].nonzero().max() + 1 == 16 + model.encoder.reach
    (seen,) = torch.autograd.grad(pixels[..., 16 + model.decoder.reach :].sum(), maps)
    assert seen[..., 4:].any()
    assert not seen[..., :4].any()


def test_the_network_never_sees_more_than_a_window(random_model):
    model, sides = random_model(), []
    model.encoder.register_forward_pre_hook(lambda _, inputs: sides.extend(inputs[0].shape[2:]))
    model.decoder.register_forward_hook(lambda _, __, output: sides.extend(output.shape[2:]))
    LatentImage.encode(from_array(np.zeros((20, 3000, 3), np.uint8)), model, refine_steps=1)
    assert max(sides) == windows.WINDOW + 2 * model.config.patch


def test_the_report_is_of_the_saved_file(bundled, face, tmp_path):
    LatentImage.encode(from_array(face), bundled).save(tmp_path / "face.und")
    loaded = LatentImage.load(tmp_path / "face.und")
    decoded = loaded.decode(None)
    assert loaded.report["psnr"] == pytest.approx(psnr(face, decoded), abs=1e-9)
    assert loaded.report["ssim"] == pytest.approx(ssim(face, decoded), abs=1e-9)
    assert loaded.report["psnr"] > 26
    assert loaded.report["latent_size"] == 6 * 6 * 32
    assert loaded.report["wave_equations"] == 192


def test_patch_borders_are_no_worse_than_the_rest(bundled, astronaut):
    """A seam is a step in the error from one pixel to the next."""
    error = (
        LatentImage.encode(from_array(astronaut), bundled).decode_with(bundled) - 1.0 * astronaut
    )
    for axis in (0, 1):
        steps = np.abs(np.diff(error, axis=axis)).mean((1 - axis, 2))
        assert steps[15::16].mean() < 1.15 * steps.mean()


@pytest.mark.parametrize("kind", ["grey", "16-bit", "opaque alpha", "two-level", "one pixel"])
def test_an_image_comes_back_as_it_came(bundled, face, kind):
    image = {
        "grey": from_array(face[..., 1]),
        "16-bit": from_array(face.astype(np.uint16) * 257),
        "opaque alpha": with_alpha(face, 255),
        "two-level": from_array(np.tri(40, dtype=bool)),
        "one pixel": from_array(face[:1, :1]),
    }[kind]
    decoded = LatentImage.encode(image, bundled).decode_with(bundled)
    assert (decoded.shape, decoded.dtype) == (image.samples.shape, image.samples.dtype)
    white = 1 if decoded.dtype == bool else np.iinfo(decoded.dtype).max
    assert np.abs(decoded / white - image.samples / white).mean() < 0.04
    assert not image.description.alpha or (decoded[..., -1] == 255).all()


def test_metadata_is_kept(bundled, face, tmp_path):
    description = replace(from_array(face).description, metadata={"icc": "cHJvZmlsZQ=="})
    LatentImage.encode(Signal(face, description), bundled).save(tmp_path / "a.und")
    assert LatentImage.from_container(read_container(tmp_path / "a.und")).description == description


@pytest.mark.parametrize(
    ("image", "message"),
    [
        (with_alpha(np.zeros((8, 8, 3), np.uint8), 254), "transparent"),
        (from_array(np.zeros((8, 8, 8), np.uint8)), "3-D"),
        (from_array(np.zeros((8, 8, 4), np.uint8)), "4 colour channels"),
        (from_array(np.zeros((8, 8), np.float32)), "float32"),
    ],
)
def test_what_the_model_cannot_hold_is_refused(bundled, image, message):
    with pytest.raises(UndulaError, match=message):
        LatentImage.encode(image, bundled)


def test_refining_raises_the_quality(bundled, face):
    plain, refined = (
        LatentImage.encode(from_array(face), bundled, refine_steps=n) for n in (0, 10)
    )
    assert refined.report["psnr"] > plain.report["psnr"] + 0.05


def test_only_the_model_that_encoded_may_decode(random_model, face, tmp_path):
    model = random_model()
    model.save_pretrained(tmp_path / "right")
    random_model(seed=1).save_pretrained(tmp_path / "wrong")
    latent = LatentImage.encode(from_array(face), model)
    assert np.array_equal(latent.decode(tmp_path / "right"), latent.decode_with(model))
    for folder in (tmp_path / "wrong", None):
        with pytest.raises(UndulaError, match=f"{model.fingerprint()[:12]}.*--model"):
            latent.decode(folder)


@pytest.mark.parametrize(
    "changes", [{"model_hash": 7}, {"signal": {}}, {"encoding": {"psnr": "high"}}, {"encoding": 1}]
)
def test_an_invalid_header_is_refused(bundled, face, tmp_path, changes):
    LatentImage.encode(from_array(face), bundled).save(tmp_path / "a.und")
    container = read_container(tmp_path / "a.und")
    with pytest.raises(UndulaError, match="not a valid"):
        LatentImage.from_container(replace(container, header=container.header | changes))


def test_initial_conditions_of_another_size_are_refused(bundled, face):
    latent = LatentImage.encode(from_array(face), bundled)
    with pytest.raises(UndulaError, match="do not fit"):
        replace(latent, initial_conditions=latent.initial_conditions[1:]).decode_with(bundled)
