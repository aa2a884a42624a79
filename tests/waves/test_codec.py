from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from skimage.data import coffee
from torch import nn

from undula.errors import UndulaError
from undula.fields.metrics import psnr
from undula.kernels import range_coder
from undula.signals import from_array
from undula.waves import codec as coding
from undula.waves import rate_control
from undula.waves.codec import LARGEST_INPUT, LARGEST_WEIGHT, LEVEL_ONE, LEVELS, Coder
from undula.waves.latent import LatentImage
from undula.waves.nn.quantiser import rounded
from undula.waves.nn.trellis import Trellis
from undula.waves.windows import encode_samples

GOLDEN = Path(__file__).parent / "golden"


@pytest.fixture(scope="module")
def face(astronaut):
    return astronaut[40:200, 140:301]


@pytest.fixture(scope="module")
def coder(codec):
    return Coder(codec)


def through_trellis(log_scales, values):
    """The values as they are decoded, the file's bits, and the bits that training expects."""
    trellis, stream = Trellis(log_scales), range_coder.writer(len(values))
    numbers, _ = trellis.quantise(values)
    trellis.code(stream, numbers)
    data = range_coder.written(stream)
    assert np.array_equal(trellis.code(range_coder.reader(data), 0 * numbers), numbers)
    decoded, bits = rounded(torch.from_numpy(values), torch.from_numpy(log_scales))
    assert np.array_equal(decoded, trellis.distances(numbers))
    return decoded.numpy(), 8 * len(data), bits.sum().item()


def test_values_cost_the_bits_that_training_expects():
    random = np.random.default_rng(0)
    log_scales = random.uniform(-3, 4, 20_000)
    _, bits, expected = through_trellis(log_scales, random.logistic(0, np.exp(log_scales)))
    assert bits == pytest.approx(expected, rel=0.003)


@pytest.mark.parametrize("scale", [1, 4, 30])
def test_the_trellis_beats_rounding_each_value_at_the_same_rate(scale):
    source = stats.logistic(0, scale)
    values = source.rvs(20_000, random_state=0)
    decoded, bits, _ = through_trellis(np.full(20_000, np.log(scale)), values)
    # Uniform rounding has about this step at that rate.
    step = 2 ** (source.entropy() / np.log(2) - bits / 20_000)
    assert 10 * np.log10(step**2 / 12 / np.square(values - decoded).mean()) > 0.6


@settings(max_examples=8, deadline=None, derandomize=True)
@given(st.integers(1, 7), st.integers(1, 7), st.sampled_from(LEVELS), st.sampled_from([0.1, 1e6]))
def test_any_latent_decodes_to_what_the_encoder_expects(coder, rows, columns, level, largest):
    generator = torch.Generator().manual_seed(0)
    latent = largest * torch.randn(rows, columns, 1, 384, generator=generator)
    latent *= torch.rand(latent.shape, generator=generator) < 0.2
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(coding, "TILE", 4)
        stream, expected = coder.encode(latent + coder.model.offset, level)
        assert torch.equal(coder.decode(stream), expected)


def test_every_convolution_is_one_of_whole_numbers(codec, face):
    """So no processor or library can change a probability."""
    coder, checked = Coder(codec), []

    def in_integers(layer, inputs, output):
        assert layer.weight[0].numel() * LARGEST_INPUT * LARGEST_WEIGHT * 2**24 < 2**53
        scaled = inputs[0] * 2**10, layer.weight * 2**14, layer.bias * 2**24
        whole = [each.long() for each in scaled]
        assert all(map(torch.equal, scaled, (each.double() for each in whole)))
        exact = torch.conv2d(*whole, padding=layer.padding, groups=layer.groups)
        checked.append(torch.equal(exact.double(), output * 2**24))

    for layer in coder.exact.modules():
        if isinstance(layer, nn.Conv2d):
            layer.register_forward_hook(in_integers)
    latent = encode_samples(codec, from_array(face[:64, :64]))
    coder.encode(latent, LEVEL_ONE)
    assert len(checked) > 50
    assert all(checked)


@pytest.mark.parametrize("size", [400, 1500, 6000])
def test_a_file_has_the_size_asked_for_and_the_quality_it_reports(codec, face, tmp_path, size):
    LatentImage.encode(from_array(face), codec, size=size).save(path := tmp_path / "a.und")
    assert 0.97 * size <= path.stat().st_size <= size
    stored = LatentImage.load(path)
    assert stored.report["psnr"] == pytest.approx(psnr(face, stored.decode()), abs=1e-9)


@pytest.mark.parametrize("grey", [False, True])
@pytest.mark.parametrize("wanted", [22, 35.5, 40])
def test_a_psnr_is_just_met(codec, face, wanted, grey):
    image = from_array(face[..., 1] if grey else face)
    decoded = LatentImage.encode(image, codec, psnr=wanted).decode_with(codec)
    assert wanted <= psnr(image.samples, decoded) < wanted + 0.15


def test_each_refinement_raises_the_quality_at_one_size(codec, monkeypatch):
    """On a smaller picture, the trellis's luck would hide the gain of the later steps."""
    image = from_array(coffee()[100:356, 200:456])
    monkeypatch.setattr(rate_control, "OWN_STEPS", 0)
    found = [LatentImage.encode(image, codec, size=8000, refine_steps=n) for n in (0, 1, 5)]
    assert np.diff([each.report["psnr"] for each in found]).min() > 0.03


@pytest.mark.parametrize(
    ("goal", "message"),
    [
        ({"size": 100}, "needs at least"),
        ({"psnr": 70}, r"at most \d\d\.\d+ dB"),
        ({"psnr": float("nan")}, "above 0"),
        ({"psnr": 30, "size": 5000}, "give one"),
    ],
)
def test_a_goal_out_of_reach_is_refused(codec, face, goal, message):
    with pytest.raises(UndulaError, match=message):
        LatentImage.encode(from_array(face), codec, **goal)


def test_only_a_codec_aims_for_a_psnr(bundled, face):
    with pytest.raises(UndulaError, match="Only a codec"):
        LatentImage.encode(from_array(face), bundled, psnr=30)


@pytest.mark.parametrize("changes", [{"level": 10**6}, {"level": "1"}, {"shape": [3, 4]}])
def test_an_invalid_header_is_refused(changes):
    container = LatentImage.load(GOLDEN / "codec-1.und").to_container()
    with pytest.raises(UndulaError, match="not a valid"):
        LatentImage.from_container(replace(container, header=container.header | changes))


@pytest.mark.parametrize("data", [b"", b"\xff" * 999, bytes(range(256))])
def test_any_bytes_decode_to_some_picture(codec, data):
    stored = LatentImage.load(GOLDEN / "codec-1.und")
    stored = replace(stored, initial_conditions=stored.initial_conditions._replace(data=data))
    assert stored.decode_with(codec).shape[:2] == stored.description.shape
