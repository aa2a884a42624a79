"""Missing and extreme values come back as they were, and cost the rest nothing."""

import numpy as np
import pytest
import tifffile
from PIL import Image
from scipy.ndimage import gaussian_filter

import undula
from undula.signals import windows


def texture(shape, seed=0):
    noise = gaussian_filter(np.random.default_rng(seed).standard_normal(shape), 3, mode="wrap")
    return ((noise - noise.min()) / np.ptp(noise)).astype(np.float32)


def psnr(truth, found):
    truth = truth.astype(float)
    return 10 * np.log10(np.ptp(truth) ** 2 / np.mean((truth - found) ** 2))


@pytest.fixture(params=[None, False], ids=["series", "networks"])
def reloaded(request, tmp_path):
    def fit(source, **options):
        undula.fit(source, threads=1, series=request.param, **options).save(tmp_path / "a.und")
        return undula.load(tmp_path / "a.und")

    return fit


@pytest.mark.parametrize("seed", range(6))
def test_the_other_values_are_as_good_as_without_gaps_and_outliers(seed, reloaded):
    rng = np.random.default_rng(seed)
    shape = [(900,), (36, 30), (12, 10, 11)][seed % 3]
    clean = (rng.uniform(-50, 50) + rng.uniform(1, 50) * texture(shape, seed)).astype("f4")
    spoiled, draws = clean.copy(), rng.random(shape)
    spoiled[draws < 0.1] = np.nan
    spoiled[draws > rng.uniform(0.4, 0.95)] = rng.choice([-9999, 1e20, 9.96921e36, -3.4028235e38])
    hot = rng.choice(clean.size, 4, replace=False)
    spoiled.flat[hot] = rng.choice([-1, 1], 4) * 10 ** rng.uniform(4.5, 12, 4)
    rest, field = spoiled == clean, reloaded(spoiled, psnr=40)
    rendered = field.render()
    np.testing.assert_array_equal(rendered[~rest], spoiled[~rest])
    assert psnr(clean[rest], rendered[rest]) >= 40
    assert field.report["psnr"] == pytest.approx(psnr(clean[rest], rendered[rest]))


@pytest.mark.parametrize("marker", [np.nan, -9999])
def test_a_marker_comes_back_at_every_size_and_blends_into_nothing(marker, reloaded, monkeypatch):
    heights = 200 + 100 * texture((36, 42))
    heights[9:21, 12:30] = heights[30, 4] = marker
    field, gaps = reloaded(heights), ~(heights > 0)
    monkeypatch.setattr(windows, "BLOCK_VALUES", 500)
    for rendered, expected in (
        (field.render(), gaps),
        (field.render(2), gaps.repeat(2, 0).repeat(2, 1)),
        (field.render(1 / 3), gaps[1::3, 1::3]),
        (field.render(region=[(15, 33), (2, 20)]), gaps[15:33, 2:20]),
    ):
        np.testing.assert_array_equal(rendered[expected], marker)
        assert np.abs(rendered[~expected] - 250).max() < 60
    assert np.abs(field.render(fill_gaps=True) - 250).max() < 70
    assert field(np.argwhere(gaps)).isfinite().all()


def test_a_gap_in_one_channel_leaves_the_others_exact(reloaded):
    bands = np.stack([texture((20, 24), seed) for seed in range(4)], -1)
    bands[5:12, 5:12, 0] = bands[..., 3] = np.nan
    field = reloaded(bands, max_error=0)
    np.testing.assert_array_equal(field.render(), bands)
    assert field.report["psnr"] is None


def test_a_masked_array_comes_back_with_its_mask(reloaded):
    values = (1000 * texture((2, 20, 24))).astype(np.int16)
    source = np.ma.array(values, mask=np.random.default_rng(0).random(values.shape) < 0.2)
    field = reloaded(source, channel_axis=0, max_error=5)
    np.testing.assert_array_equal(field.render().mask, source.mask)
    assert np.abs(field.render() - source).max() <= 5
    assert not np.ma.isMaskedArray(field.render(fill_gaps=True))


def test_a_declared_fill_value_marks_the_same_values_and_no_others(cli, tmp_path):
    picture = (300 * texture((32, 32)) - 100).clip(1, 255).astype(np.uint8)
    picture[:9] = 0
    tifffile.imwrite(source := tmp_path / "a.tif", picture, extratags=[(42113, "s", 0, "0")])
    (fitted,) = cli("fit", source, "--psnr", 30, "--json").results
    assert fitted["filled"] == 9 * 32
    cli("render", fitted["output"], "-o", tmp_path / "b.tif")
    np.testing.assert_array_equal(tifffile.imread(tmp_path / "b.tif") == 0, picture == 0)
    cli("render", fitted["output"], "-o", tmp_path / "c.tif", "--fill-gaps")
    assert tifffile.imread(tmp_path / "c.tif").all()
    assert cli("score", source, tmp_path / "b.tif", "--json").results[0]["psnr"] == fitted["psnr"]


def test_a_score_has_the_range_of_the_rest_as_its_peak(cli, tmp_path):
    source = texture((40, 40))
    source[:5] = -9999
    np.save(tmp_path / "a.npy", source)
    np.save(tmp_path / "b.npy", other := source + np.float32(0.01))
    (result,) = cli("score", tmp_path / "a.npy", tmp_path / "b.npy", "--json").results
    assert result["psnr"] == pytest.approx(psnr(source[5:], other[5:]))
    assert result["extremes_changed"] == 200


def test_scattered_values_are_missing_one_at_a_time():
    points = np.random.default_rng(0).random(400)
    truth = np.stack([points, np.sin(9 * points)], 1)
    values = truth.copy()
    values[points > 0.5, 0], values[::9, 1] = np.nan, -9999
    errors = np.abs(undula.fit_points(points, values)(points[:, None]).numpy(force=True) - truth)
    assert errors[:, 1].max() < 0.1
    assert errors[points <= 0.5, 0].max() < 0.05


@pytest.mark.parametrize(("dtype", "bound"), [("f4", 0), ("f8", 0), ("c8", 0), ("u1", 2)])
def test_the_function_has_the_samples_values_under_a_bound(dtype, bound, reloaded):
    noise = np.random.default_rng(0).normal(0, 9, (24, 24))
    samples = (600 * texture((24, 24)) - 200 + noise).clip(0, 255).astype(dtype)
    samples[3, 4] = 255 if dtype == "u1" else 1e9
    field = reloaded(samples, max_error=bound)
    found = field(np.moveaxis(np.indices(samples.shape, float), 0, -1)).numpy(force=True)
    assert np.abs(found[..., 0] - samples).max() <= (bound + 0.5 if bound else 1e-9)


def test_python_floats_are_float64():
    times = 1.7e9 + np.linspace(0, 600, 200)[:, None]
    field = undula.fit_points(times, np.sin(times[:, 0] / 50))
    assert field(times.tolist()).equal(field(times))


def test_colours_are_weighted_by_alpha_when_scaling_down(reloaded, tmp_path):
    y, x = np.mgrid[:32, :32]
    disc = 255 * (np.hypot(y - 15.3, x - 16) < 11).astype(np.uint8)
    Image.fromarray(np.stack([disc] * 4, -1)).save(tmp_path / "a.png")
    small = reloaded(tmp_path / "a.png").render(0.5)
    assert ((small[..., 3] > 20) & (small[..., 3] < 235)).any()
    assert (small[small[..., 3] > 0, :3] == 255).all()


def test_training_further_drops_the_old_figures(reloaded, cli, tmp_path):
    field = reloaded(texture((20, 20)), max_error=0.1)
    assert field.double().report["reached"]
    for weights in field.parameters():
        weights.data += 0.01
    field.save(tmp_path / "b.und")
    for report in (field.report, undula.load(tmp_path / "b.und").report):
        assert not report.keys() & {"psnr", "ssim", "max_error"}
        assert (report["reached"], report["modified"]) == (None, True)
    shown = cli("info", tmp_path / "b.und").out
    assert "not measured" in shown
    assert "exact" not in shown
