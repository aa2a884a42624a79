"""Goals, budgets and what a fit promises."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from skimage import data
from skimage.metrics import peak_signal_noise_ratio

import undula
from undula.fitting import tuning
from undula.fitting.tiles import grow, list_architectures
from undula.kernels import fused
from undula.kernels.network import Points


@pytest.mark.parametrize("goal", [None, 32, 47])
@pytest.mark.parametrize("series", [None, False])
def test_a_goal_is_met_by_the_saved_file_without_much_waste(series, photo, goal, tmp_path):
    photo = photo[:64, :96]
    undula.fit(photo, psnr=goal, series=series).save(tmp_path / "a.und")
    field = undula.load(tmp_path / "a.und")
    psnr = peak_signal_noise_ratio(photo, field.render())
    assert (goal or 40) <= psnr < (goal or 40) + 3
    assert field.report["psnr"] == pytest.approx(psnr)
    assert field.report["reached"] is True


@pytest.mark.parametrize("params", [10, 40, 150, 1000, 9000])
def test_a_parameter_budget_is_kept_and_used(photo, params):
    field = undula.fit(photo, params=params, epochs=30)
    assert field.parameter_count <= params
    assert params < 150 or field.parameter_count > 0.9 * params
    assert field.report["reached"] is None


@pytest.mark.parametrize("goal", [None, 70])
@pytest.mark.parametrize("epochs", [1, 40])
def test_an_epoch_budget_is_kept_and_used(photo, epochs, goal):
    field = undula.fit(photo, epochs=epochs, psnr=goal, series=False)
    assert 0.7 * epochs <= field.report["epochs"] <= epochs


@pytest.mark.parametrize("seconds", [1e-6, 0.3])
def test_a_time_budget_gives_a_whole_field(photo, seconds):
    field = undula.fit(photo, time=seconds, psnr=90, series=False)
    assert field.report["reached"] is False
    assert field.report["psnr"] == pytest.approx(peak_signal_noise_ratio(photo, field.render()))


def test_capacity_goes_to_the_detail(photo):
    half = photo.copy()
    half[:, :75] = 90
    field = undula.fit(half, series=False)
    sizes = np.reshape(
        [network.size for network in field.model.networks], field.model.tiling.counts
    )
    assert (sizes[:, 0] == 3).all()
    assert sizes[:, -1].min() > 200


def test_an_unreachable_goal_ends_and_says_so():
    noise = np.random.default_rng(0).random((40, 40))
    for options in ({"psnr": 200, "series": False}, {"psnr": 40, "params": 300}):
        field = undula.fit(noise, **options)
        assert field.report["reached"] is False
        assert np.isfinite(field.render()).all()


def test_a_diverging_tile_recovers(photo, monkeypatch):
    train, calls = fused.train, []

    def sabotage(job, stop):
        calls.append(train(job, stop))
        if len(calls) % 4 == 0:
            job.weights[::2] = np.nan

    monkeypatch.setattr(fused, "train", sabotage)
    field = undula.fit(photo, psnr=36, threads=1, series=False)
    assert field.weights.isfinite().all()
    assert field.report["reached"]


def test_an_absurd_learning_rate_saves_no_nan(photo, monkeypatch):
    monkeypatch.setattr(tuning, "LEARNING_RATE", 1e30)
    assert undula.fit(photo, epochs=20).weights.isfinite().all()


def test_bytes_depend_on_the_seed_and_not_on_threads(photo, tmp_path):
    def saved(**options):
        undula.fit(photo, psnr=34, series=False, **options).save(tmp_path / "a.und")
        return (tmp_path / "a.und").read_bytes()

    assert saved(threads=1) == saved(threads=2) != saved(seed=1)


def test_ctrl_c_carries_the_best_so_far(photo):
    def progress(status):
        if status.done > 0.3:
            raise KeyboardInterrupt

    with pytest.raises(undula.Interrupted) as caught:
        undula.fit(photo, psnr=50, progress=progress, series=False)
    report = caught.value.field.report
    assert report["interrupted"]
    assert not report["reached"]
    assert report["psnr"] > 30


def test_progress_rises_and_estimates_the_result(photo):
    seen = []
    field = undula.fit(photo, params=5000, epochs=50, progress=seen.append)
    assert [status.done for status in seen] == sorted(status.done for status in seen)
    assert seen[-1].done == pytest.approx(1)
    assert seen[-1].psnr == pytest.approx(field.report["psnr"], abs=1)


@given(st.integers(1, 3), st.integers(0, 6), st.integers(0, 20))
def test_growing_keeps_the_function(axes, level, rise):
    architectures, rng = list_architectures([40] * axes, 2, 3), np.random.default_rng(0)
    old, new = architectures[level], architectures[min(level + rise + 1, len(architectures) - 1)]
    weights = rng.normal(size=old.size).astype(np.float32)
    points = Points.scattered(rng.uniform(-3, 3, (axes, 50)))
    grown = fused.evaluate(new, grow(old, weights, new, rng), points)
    np.testing.assert_allclose(grown, fused.evaluate(old, weights, points), atol=1e-5)


@pytest.mark.parametrize("picture", [data.astronaut, data.coffee])
@pytest.mark.parametrize("series", [None, False])
def test_between_the_samples_it_is_as_good_as_bicubic(series, picture):
    full = picture()[64:224, 160:320]
    half = Image.fromarray(full).reduce(2)
    bicubic = peak_signal_noise_ratio(full, np.array(half.resize((160, 160), Image.BICUBIC)))
    rendered = undula.fit(np.array(half), psnr=48, series=series).render(2)
    assert peak_signal_noise_ratio(full, rendered) > bicubic - 0.3


@pytest.mark.parametrize("options", [{}, {"psnr": 65}, {"params": 20000, "epochs": 200}])
def test_gradients_are_as_good_where_tiles_overlap(options):
    def signal(points):
        y, x = points.unbind(-1)
        return (0.13 * x).sin() * (0.09 * y).cos() + (0.05 * x + 0.11 * y).sin()

    def slope(function):
        return torch.autograd.grad(function(points).sum(), points)[0]

    field = undula.fit(
        signal(torch.cartesian_prod(*[torch.arange(160.0)] * 2)).view(160, 160),
        series=False,
        **options,
    )
    points = torch.tensor(np.random.default_rng(0).uniform(3, 156, (9000, 2)), requires_grad=True)
    squares = (slope(field) - slope(signal)).square().sum(1)
    shared = torch.zeros(len(points), dtype=torch.bool)
    for spans, x in zip(field.model.tiling.spans, points.T, strict=True):
        shared |= sum((span.fade(x) > 0).int() for span in spans) > 1
    assert squares.mean().sqrt() < 0.15 * slope(signal).square().sum(1).mean().sqrt()
    assert squares[shared].mean().sqrt() < 2 * squares[~shared].mean().sqrt()


@pytest.mark.parametrize(
    "options",
    [
        {"psnr": -1},
        {"psnr": float("nan")},
        {"psnr": "40"},
        {"params": 3},
        {"params": 1.5},
        {"time": 0},
        {"time": float("inf")},
        {"epochs": True},
        {"seed": -1},
        {"threads": 0},
        {"device": "tpu"},
        {"iou": 0.9},
        {"channel_axis": 7},
        {"learning_rate": 0.1},
    ],
)
def test_senseless_options_are_refused(photo, options):
    with pytest.raises(undula.UndulaError):
        undula.fit(photo, **options)
