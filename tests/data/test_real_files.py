"""Public files through `fit` and `render` with no options. UNDULA_DATA names their folder."""

import os
from pathlib import Path

import numpy as np
import pytest
from scipy.interpolate import griddata

import undula
from undula import signals
from undula.fields.metrics import psnr

DATA = Path(os.environ.get("UNDULA_DATA", "/nonexistent"))
pytestmark = pytest.mark.skipif(not DATA.is_dir(), reason="UNDULA_DATA is not set")


@pytest.mark.parametrize(
    "name",
    [
        "kodak/kodim23.png",
        "audio/gt_bach.wav",
        "volumes/brain_complex_180x230.npy",
        "volumes/chris_PD.nii.gz",
        *(f"formats/pngsuite/{path.name}" for path in sorted(DATA.glob("formats/*/basn*.png"))),
    ],
)
def test_a_file_comes_back_at_the_default_goal(cli, name, tmp_path):
    stored, back = tmp_path / "a.und", tmp_path / Path(name).name
    (result,) = cli("fit", DATA / name, "-o", stored, "--json").results
    assert result["reached"]
    assert cli("render", stored, "-o", back).status == 0
    source, rendered = signals.read(DATA / name), signals.read(back)
    assert rendered.description == source.description
    assert psnr(source.samples, rendered.samples) == pytest.approx(result["psnr"])


def test_half_a_photo_is_filled_in_better_than_linearly():
    photo = signals.read(DATA / "kodak/kodim23.png").samples[128:384, 128:512]
    mask = np.random.default_rng(0).random(photo.shape[:2]) < 0.5
    linear = griddata(np.argwhere(mask), photo[mask].astype(float), np.argwhere(~mask))
    inside = ~np.isnan(linear).any(1)
    truth, filled = photo[~mask][inside], undula.fit(photo, mask=mask).render()[~mask][inside]
    assert psnr(truth, filled) > psnr(truth, linear[inside])
