import imagecodecs
import numpy as np
import OpenEXR
import pytest
import torch

import undula
from undula import signals
from undula.errors import UndulaError
from undula.signals import Grid


@pytest.fixture
def scene(photo):
    """Twelve stops from left to right, and a clipped sun."""
    light = (photo / 255 + 0.02) ** 2.2 * np.geomspace(0.002, 8, 128)[:, None]
    light[10:17, 20:27] = 30_000
    return light.astype(np.float32)


def write_exr(path, channels, **header):
    OpenEXR.File({"compression": OpenEXR.ZIP_COMPRESSION} | header, channels).write(str(path))
    return path


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_the_default_fit_looks_right_at_every_exposure(tmp_path, scene, dtype):
    scene = scene.astype(dtype)
    undula.fit(write_exr(tmp_path / "a.exr", {"RGB": scene}), output=tmp_path / "a.und")
    field = undula.open(tmp_path / "a.und")
    assert field.report["reached"]
    for exposure in (0.1, 10, 1000):
        lit = exposure * np.array([scene, field.render(fill_gaps=True)], float)
        shown = (lit / (1 + lit)) ** (1 / 2.2)
        assert np.square(shown[0] - shown[1]).mean() < 1e-4
    assert field.render(scale=3)[20:60, 50:90].min() > 0
    assert field.render(scale=0.5).min() >= 0


def test_a_sun_is_no_gap_in_a_bare_array_either(scene):
    assert (undula.fit(scene).render(fill_gaps=True)[10:17, 20:27] == 30_000).all()


def test_light_has_true_derivatives(tmp_path, scene):
    field = undula.fit(write_exr(tmp_path / "a.exr", {"RGB": scene[40:, 60:].copy()})).double()
    points = torch.tensor([[20.3, 30.6], [7.7, 50.2]], dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(field, points, atol=1e-4)
    assert torch.autograd.gradgradcheck(field, points, atol=1e-4)
    (weights,) = field.parameters()
    (before := field(points).sum()).backward()
    with torch.no_grad():
        step = 1e-4 * weights.grad / weights.grad.norm()
        weights += step
        assert field(points).sum() - before == pytest.approx((step @ weights.grad).item(), rel=0.02)


def test_exr_keeps_its_channels_windows_and_primaries(tmp_path, noise, rewrite):
    planes = {name: noise((6, 8), "float32") for name in ("R", "G", "B", "A", "depth.Z")}
    windows = np.array([[[4, 2], [11, 7]], [[0, 0], [19, 9]]], np.int32)
    header = {"dataWindow": tuple(windows[0]), "displayWindow": tuple(windows[1])}
    header["chromaticities"] = (0.75, 0.25, 0.125, 0.875, 0.125, 0.0625, 0.3125, 0.375)
    signal = signals.read(write_exr(tmp_path / "a.exr", dict(planes), **header))
    back = OpenEXR.File(str(rewrite(signal, "b.exr")), separate_channels=True)
    np.testing.assert_equal({n: c.pixels for n, c in back.channels().items()}, planes)
    np.testing.assert_equal({name: back.header()[name] for name in header}, header)
    twice = OpenEXR.File(str(rewrite(signal, "c.exr", Grid((12, 16), (-0.25,) * 2, (0.5,) * 2))))
    np.testing.assert_equal(twice.header()["dataWindow"], [[8, 4], [23, 15]])


def test_radiance_keeps_its_values_and_exposure(tmp_path, scene, rewrite):
    data = bytes(imagecodecs.rgbe_encode(scene, header=True))
    (tmp_path / "a.hdr").write_bytes(data.replace(b"FORMAT", b"EXPOSURE=2\nEXPOSURE=4\nFORMAT"))
    back = rewrite(signals.read(tmp_path / "a.hdr"), "b.hdr").read_bytes()
    assert b"EXPOSURE=8.0\n" in back
    np.testing.assert_array_equal(imagecodecs.rgbe_decode(back), imagecodecs.rgbe_decode(data))


@pytest.mark.parametrize("name", ["a.exr", "a.hdr"])
@pytest.mark.parametrize("kept", [30, 5000, -200])
def test_a_cut_off_picture_gets_one_sentence(scene, rewrite, capfd, name, kept):
    path = rewrite(signals.from_array(scene), name)
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(UndulaError, match="cannot be read as"):
        signals.read(path)
    assert capfd.readouterr() == ("", "")
