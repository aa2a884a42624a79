from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from scipy import stats
from torch import nn

from undula.errors import UndulaError
from undula.fields.metrics import psnr
from undula.kernels import logistic, range_coder
from undula.signals import from_array
from undula.waves import codec as coding
from undula.waves.codec import LARGEST_INPUT, LARGEST_WEIGHT, LEVEL_ONE, LEVELS, Coder
from undula.waves.latent import LatentImage
from undula.waves.windows import encode_samples

GOLDEN = Path(__file__).parent / "golden"


@pytest.fixture(scope="module")
def face(astronaut):
    return astronaut[40:200, 140:301]


@pytest.fixture(scope="module")
def coder(codec):
    return Coder(codec)


def test_numbers_cost_what_their_distributions_say():
    random = np.random.default_rng(0)
    means, scales = random.integers(-9999, 9999, 20_000), np.exp(random.uniform(-1, 4, 20_000))
    source = stats.logistic(means / logistic.ONE, scales)
    numbers = np.rint(source.rvs(random_state=random)).astype(np.int64)
    sharpnesses = (logistic.SHARPNESS_ONE / scales).astype(np.int64)
    logistic.code_logistic(stream := range_coder.writer(20_000), numbers.copy(), means, sharpnesses)
    data, found = range_coder.written(stream), np.zeros_like(numbers)
    logistic.code_logistic(range_coder.reader(data), found, means, sharpnesses)
    assert np.array_equal(found, numbers)
    ideal = -np.log2(source.cdf(numbers + 0.5) - source.cdf(numbers - 0.5)).sum()
    assert 8 * len(data) == pytest.approx(ideal, rel=0.003)


@settings(max_examples=8, deadline=None, derandomize=True)
@given(st.integers(1, 7), st.integers(1, 7), st.sampled_from(LEVELS), st.sampled_from([1, 4096]))
def test_any_counts_come_back(coder, rows, columns, level, largest):
    generator = torch.Generator().manual_seed(0)
    counts = torch.randint(-largest, largest + 1, (256, rows, columns), generator=generator)
    counts *= torch.rand(counts.shape, generator=generator) < 0.2
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(coding, "TILE", 4)
        assert torch.equal(coder.decode(coder.encode(counts, level)), counts.float())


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
    coder.encode(codec.unrounded(latent[None], torch.ones(1))[0].detach().round(), LEVEL_ONE)
    assert len(checked) > 50
    assert all(checked)


def test_a_stored_file_decodes_as_it_did():
    decoded = LatentImage.load(GOLDEN / "codec-1.und").decode()
    with Image.open(GOLDEN / "codec-1.png") as expected:
        assert np.abs(decoded - np.asarray(expected, int)).max() <= 1


@pytest.mark.parametrize("size", [400, 1500, 6000])
def test_a_file_has_the_size_asked_for_and_the_quality_it_reports(codec, face, tmp_path, size):
    LatentImage.encode(from_array(face), codec, size=size).save(path := tmp_path / "a.und")
    assert 0.97 * size <= path.stat().st_size <= size
    stored = LatentImage.load(path)
    assert stored.report["psnr"] == pytest.approx(psnr(face, stored.decode()), abs=1e-9)


@pytest.mark.parametrize("grey", [False, True])
@pytest.mark.parametrize("wanted", [22, 35.5])
def test_a_psnr_is_just_met(codec, face, wanted, grey):
    image = from_array(face[..., 1] if grey else face)
    decoded = LatentImage.encode(image, codec, psnr=wanted).decode_with(codec)
    assert wanted <= psnr(image.samples, decoded) < wanted + 0.1


def test_refining_raises_the_quality_at_one_size(codec, face):
    plain, refined = (
        LatentImage.encode(from_array(face), codec, size=2000, refine_steps=n) for n in (0, 10)
    )
    assert refined.report["psnr"] > plain.report["psnr"] + 0.03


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
