"""Every kind of file that 0.1.0 wrote opens, and gives what that release gave."""

from pathlib import Path

import numpy as np
import pytest

import undula
from undula.waves.latent import LatentImage

RELEASED = Path(__file__).parent / "golden" / "0.1.0"
each_field = pytest.mark.parametrize("path", sorted(RELEASED.glob("*.und")), ids=lambda p: p.stem)


def assert_alike(found, expected):
    """Processors round differently, which may tip a rare whole number over."""
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    if expected.dtype.kind in "fc":
        np.testing.assert_allclose(found, expected, atol=1e-4 * np.abs(expected).max())
    elif expected.itemsize > 2:
        np.testing.assert_allclose(found, expected, atol=1e-5 * np.abs(expected).max())
    else:
        assert np.abs(found.astype(int) - expected).max() <= 1
        assert np.mean(found != expected) < 0.01


@each_field
def test_a_field_renders_as_it_did(path):
    field, expected = undula.load(path), np.load(path.with_suffix(".npz"))
    corner = [(0, min(size, 8)) for size in field.description.shape]
    assert_alike(field.render(), expected["samples"])
    assert_alike(field.render(1.5, region=corner), expected["enlarged"])
    if not field.description.alpha:  # 0.1.0 did not weight colours by alpha when it filtered.
        assert_alike(field.render(0.5), expected["halved"])


@each_field
def test_a_field_has_the_values_it_had(path):
    expected = np.load(path.with_suffix(".npz"))
    points, values = expected["points"], expected["values"]
    if path.stem == "lossless":  # 0.1.0 left patches out of the function, which missed its samples.
        points = np.moveaxis(np.indices(expected["samples"].shape, float), 0, -1)
        values = expected["samples"][..., None].astype(float)
    assert_alike(undula.load(path)(points).numpy(force=True), values)


@each_field
def test_saving_a_field_again_loses_nothing(path, tmp_path):
    (before := undula.load(path)).save(tmp_path / "again.und")
    after = undula.load(tmp_path / "again.und")
    assert (before.report, before.description) == (after.report, after.description)
    np.testing.assert_array_equal(before.render(), after.render())


@pytest.mark.parametrize(("name", "model"), [("own", "model"), ("bundled", None), ("sized", None)])
def test_a_hidden_waves_image_decodes_as_it_did(name, model):
    folder = RELEASED / "waves"
    decoded = LatentImage.load(folder / f"{name}.und").decode(model and folder / model)
    assert_alike(decoded, np.load(folder / f"{name}.npy"))
