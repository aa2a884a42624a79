"""Maps of classes are exact, and nothing else is taken for one."""

import nibabel
import numpy as np
import pytest
import trimesh
from PIL import Image
from scipy.ndimage import gaussian_filter
from scipy.spatial import KDTree

import undula
from undula.config import FitOptions
from undula.fitting.inputs import open_input


def regions(shape, count):
    centres = np.random.default_rng(0).random((count, len(shape))) * shape
    return KDTree(centres).query(np.moveaxis(np.indices(shape), 0, -1))[1]


def assert_exact_with_no_new_label(source, expected, tmp_path, **options):
    undula.fit(source, **options).save(tmp_path / "a.und")
    field = undula.load(tmp_path / "a.und")
    np.testing.assert_array_equal(field.render(), expected)
    assert (field.report["psnr"], field.report["reached"]) == (None, True)
    channels = field.description.channels
    known, *scaled = (
        {*map(bytes, samples.reshape(-1, channels))}
        for samples in (expected, field.render(0.4), field.render(2.3))
    )
    assert all(found <= known for found in scaled)


PALETTE = np.random.default_rng(0).integers(0, 256, (90, 3), np.uint8)
MAPS = {
    "atlas": regions((32, 32, 32), 116).astype(np.int16),
    "thousands": regions((300, 300), 2000).astype(np.uint32) * 70_001,
    "wide": regions((64, 64), 50) + 2**60 * (regions((64, 64), 7) > 3),
    "floats": regions((64, 64), 80).astype(np.float32),
    "fractions": regions((64, 64), 5) / 4,
    "gaps": np.where(regions((64, 64), 4) == 1, np.nan, regions((64, 64), 80)),
    "fill": np.where(regions((64, 64), 4) == 1, -9999, regions((64, 64), 80)),
    "raster order": np.arange(400).reshape(20, 20).repeat(6, 0).repeat(6, 1),
    "one-hot": np.eye(3, dtype=np.uint8)[regions((40, 40), 3)],
}


@pytest.mark.parametrize("name", MAPS)
def test_an_array_of_classes_is_exact(name, tmp_path):
    assert_exact_with_no_new_label(MAPS[name], MAPS[name], tmp_path)


@pytest.mark.parametrize("palette", [np.array([0, 100, 200] * 30, np.uint8), PALETTE])
@pytest.mark.parametrize("suffix", [".png", ".tif"])
def test_a_picture_of_classes_is_exact(palette, suffix, tmp_path):
    Image.fromarray(mask := palette[regions((96, 96), 90)]).save(path := tmp_path / f"a{suffix}")
    assert_exact_with_no_new_label(path, mask, tmp_path)


def test_an_intent_or_the_option_makes_labels_of_anything(tmp_path):
    noise = np.random.default_rng(0).integers(0, 500, (9, 10, 11), np.int16)
    image = nibabel.Nifti1Image(noise, np.eye(4))
    image.header.set_intent("label")
    nibabel.save(image, tmp_path / "a.nii")
    assert_exact_with_no_new_label(tmp_path / "a.nii", noise, tmp_path)
    assert_exact_with_no_new_label(noise / 7, noise / 7, tmp_path, labels=True)
    assert undula.fit(regions((16, 16), 3), labels=False, epochs=5).kind != "labels"
    with pytest.raises(undula.UndulaError, match="no network"):
        undula.fit(noise, labels=True, psnr=30)
    with pytest.raises(undula.UndulaError, match="bytes"):
        undula.fit(noise, labels=True, size=700)


def test_measured_signals_are_not_labels(photo):
    smooth = gaussian_filter(np.random.default_rng(0).normal(size=(200, 200)), 30)
    smooth = (60 * (smooth - smooth.min()) / np.ptp(smooth)).astype(np.uint8)
    scan = photo[..., 0] * (regions(photo.shape[:2], 9) == 4)
    ramp = np.arange(4000).reshape(40, 100) // 40
    for array in (photo, photo[..., 1], photo.repeat(2, 0).repeat(2, 1), smooth, scan, ramp):
        assert open_input(array, None, FitOptions()).exact is None


def test_a_boolean_volume_is_exact_and_still_gives_a_mesh(cli, tmp_path):
    ball = np.linalg.norm(np.indices((20, 20, 20)) - 9.3, axis=0) < 7
    np.save(source := tmp_path / "ball.npy", ball)
    assert_exact_with_no_new_label(source, ball, tmp_path)
    stored = tmp_path / "a.und"
    for name in ("a.ply", "a.obj", "a.png"):
        assert cli("render", stored, "-o", tmp_path / name).status == 0
    for mesh in (trimesh.load(tmp_path / "a.ply"), trimesh.Trimesh(*undula.load(stored).mesh())):
        assert mesh.is_watertight
        assert mesh.volume == pytest.approx(ball.sum(), rel=0.03)
    assert cli("score", source, stored, "--json").results[0]["iou"] == 1
    assert undula.fit(ball, iou=0.8).kind == "shape"
