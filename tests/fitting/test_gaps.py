"""Masks, NaN and scattered points."""

import numpy as np
import pytest
import torch
from scipy.interpolate import griddata
from skimage.metrics import peak_signal_noise_ratio

import undula


@pytest.mark.parametrize("series", [None, False])
def test_hidden_pixels_are_filled_better_than_linearly(series, photo):
    mask = np.random.default_rng(0).random(photo.shape[:2]) < 0.5
    field = undula.fit(photo, mask=mask, series=series)
    rendered = field.render()
    linear = griddata(np.argwhere(mask), photo[mask].astype(float), np.argwhere(~mask))
    inside = ~np.isnan(linear).any(1)
    truth = photo[~mask][inside].astype(float)
    assert np.mean((rendered[~mask][inside] - truth) ** 2) < np.mean((linear[inside] - truth) ** 2)
    assert field.report["filled"] == (~mask).sum()
    measured = peak_signal_noise_ratio(photo[mask], rendered[mask])
    assert field.report["psnr"] == pytest.approx(measured)


@pytest.mark.parametrize("series", [None, False])
def test_a_wide_hole_is_bridged_smoothly(series):
    y, x = np.mgrid[:256, :256] / 256
    truth = x + 0.5 * y + 0.2 * x * y
    holed = truth.copy()
    holed[50:200, 50:200] = np.nan
    rendered = undula.fit(holed, psnr=55, series=series).render(fill_gaps=True)
    assert np.abs(rendered - truth)[np.isnan(holed)].max() < 0.02 * np.ptp(truth)


@pytest.mark.parametrize("series", [None, False])
def test_values_under_the_mask_change_no_byte(series, tmp_path):
    rng = np.random.default_rng(0)
    signal, mask = rng.normal(size=(30, 40)).cumsum(0), rng.random((30, 40)) < 0.7
    files = set()
    for hidden in (0, -1e30, np.nan, np.inf):
        undula.fit(np.where(mask, signal, hidden), mask=mask, series=series).save(
            tmp_path / "a.und"
        )
        files.add((tmp_path / "a.und").read_bytes())
    assert len(files) == 1


def test_infinity_outside_the_mask_is_refused():
    with pytest.raises(undula.UndulaError, match="infinite"):
        undula.fit([1, np.inf, 3], mask=[1, 1, 0])


def test_a_masked_array_is_fitted_where_it_is_not_masked():
    ramp = np.arange(200.0)
    spoiled = np.ma.masked_equal(np.where(ramp % 10 == 5, -999, ramp), -999)
    assert np.abs(undula.fit(spoiled).render(fill_gaps=True) - ramp).max() < 8


@pytest.mark.parametrize(("mask", "cause"), [(np.ones((5, 5)), "5x5"), (np.zeros((8, 9)), "Every")])
def test_useless_masks_are_refused(mask, cause):
    with pytest.raises(undula.UndulaError, match=cause):
        undula.fit(np.ones((8, 9)), mask=mask)


@pytest.mark.parametrize(("axes", "count"), [(1, 300), (2, 3000), (3, 3000)])
def test_scattered_points_generalise_in_their_own_units(axes, count, tmp_path):
    def truth(points):
        unit = (points - low) / extent
        return np.stack([np.sin(5 * unit.sum(1)), 40 * unit.prod(1) + 900], 1)

    low, extent = np.array([5e6, -3, 0])[:axes], np.array([2000, 1e-3, 7])[:axes]
    rng = np.random.default_rng(0)
    points, fresh = (low + extent * rng.uniform(a, 1 - a, (count, axes)) for a in (0, 0.05))
    undula.fit_points(points, truth(points)).save(tmp_path / "a.und")
    field = undula.load(tmp_path / "a.und")
    assert field.report["reached"]
    errors = field(torch.tensor(fresh)).detach().numpy() - truth(fresh)
    assert (errors.std(0) < 0.05 * truth(fresh).std(0)).all()


def test_one_point_gives_a_constant():
    field = undula.fit_points([[2.0, 3.0], [9, 9]], [7.5, np.nan])
    assert field(torch.tensor([[100.0, -4]])).item() == 7.5


@pytest.mark.parametrize(
    ("points", "values", "options"),
    [
        (np.zeros((4, 2)), np.zeros(5), {}),
        (np.zeros((0, 2)), np.zeros(0), {}),
        (np.zeros((4, 9)), np.zeros(4), {}),
        (np.full((4, 2), np.nan), np.zeros(4), {}),
        (np.zeros((4, 2)), np.full(4, np.inf), {}),
        (np.zeros((4, 2)), np.zeros(4), {"model": "siren"}),
    ],
)
def test_senseless_points_are_refused(points, values, options):
    with pytest.raises(undula.UndulaError):
        undula.fit_points(points, values, **options)
