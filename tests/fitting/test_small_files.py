"""Sizes, error bounds and label maps, always of the saved file."""

import re

import nibabel
import numpy as np
import pytest
import torch
import trimesh
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from scipy.ndimage import gaussian_filter

import undula
from undula.config.sizes import parse_size
from undula.fields import coded, reference
from undula.fields.metrics import deviations, psnr
from undula.signals import from_array
from undula.waves import HiddenWaves
from undula.waves.latent import LatentImage


@pytest.fixture(scope="session")
def saved(tmp_path_factory):
    def fit(source, **options):
        undula.fit(source, **options).save(path := tmp_path_factory.getbasetemp() / "small.und")
        return undula.load(path), path.stat().st_size

    return fit


@st.composite
def signals(draw):
    shape = draw(
        st.sampled_from([(3000,), (50, 70), (40, 33, 3), (9, 20, 25), (1, 900), (5, 6, 7, 9)])
    )
    dtype = np.dtype(draw(st.sampled_from(["u1", "i2", "i8", "f2", "f4", "f8", "c8"])))
    rng = np.random.default_rng(draw(st.integers(0, 99)))
    parts = [
        gaussian_filter(rng.normal(size=shape), draw(st.sampled_from([0, 1, 4]))) for _ in "xy"
    ]
    real, imaginary = ((part - part.min()) / np.ptp(part) for part in parts)
    real[rng.random(shape) < draw(st.sampled_from([0, 0.003]))] = 1
    spans = {"u1": [255], "i2": [3000], "i8": [1e4, 2.0**62], "f2": [100]}
    span = draw(st.sampled_from(spans.get(dtype.str[1:], [1e-9, 1, 1e12])))
    values = real + 1j * imaginary if dtype.kind == "c" else real
    return (values * span + (dtype.kind == "f") * draw(st.sampled_from([0, 9])) * span).astype(
        dtype
    ), span


@pytest.mark.parametrize("series", [None, False])
@given(signals(), st.sampled_from([0, 1e-7, 1e-3, 0.02, 0.3]))
def test_no_sample_is_off_by_more_than_the_bound(saved, series, signal, share):
    array, bound = signal[0], share * signal[1]
    field, _ = saved(array, max_error=bound, epochs=60, series=series)
    worst = deviations(array, field.render()).max()
    assert worst <= bound
    assert (field.report["max_error"], field.report["reached"]) == (worst, True)


@pytest.mark.parametrize("series", [None, False])
@settings(max_examples=14)
@given(signals(), st.sampled_from([1500, 3000, 6000, 20_000]))
def test_a_size_is_kept_and_used(saved, series, signal, size):
    field, used = saved(signal[0], size=size, series=series, epochs=150 if size > 2000 else None)
    assert used <= size
    quality = field.report["psnr"]
    finest = field.kind == "corrected" and (quality or 0) > 220  # Steps end at 2^-36 of the range.
    assert used >= 0.95 * size or quality is None or finest


def test_the_bound_holds_where_arithmetic_differs_a_little(photo, saved, monkeypatch):
    array = photo[..., 0].astype(np.float32) / 7 + 1000
    field, _ = saved(array, max_error=2e-4, epochs=50, series=False)
    exact = reference.evaluate
    monkeypatch.setattr(reference, "evaluate", lambda *args: exact(*args) * (1 + 2e-15) + 1e-14)
    assert deviations(array, field.render()).max() <= 2e-4
    region = field.render(region=[(30, 70), (5, 99)])
    assert deviations(array[30:70, 5:99], region).max() <= 2e-4


@pytest.mark.parametrize("series", [None, False])
def test_a_corrected_field_is_still_one_smooth_function(series, photo, saved):
    field, _ = saved(photo, max_error=2, epochs=50, series=series)
    samples = torch.cartesian_prod(torch.arange(96.0), torch.arange(128.0)).double()
    values = field(samples).detach().reshape(photo.shape).clamp(0, 255)
    assert np.abs(values.numpy() - photo).max() <= 2.5
    points = torch.tensor([[20.3, 47.9], [48.0, 63.5]], dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(field, points, atol=1e-3)


@pytest.mark.parametrize("series", [None, False])
def test_a_bound_skips_gaps_and_yields_to_a_size(series, photo, saved):
    array = photo[..., 1].astype(np.float32)
    array[20:50, 30:70] = np.nan
    assert (
        np.nanmax(np.abs(saved(array, max_error=1.5, epochs=50, series=series)[0].render() - array))
        <= 1.5
    )
    field, size = saved(photo, max_error=0, size=4000, epochs=50, series=series)
    assert size <= 4000
    assert field.report["reached"] is False


def test_a_goal_is_stored_far_smaller_than_its_floats(photo, saved):
    (compact, small), (full, large) = saved(photo, series=False), saved(photo, full_precision=True)
    assert min(psnr(photo, compact.render()), psnr(photo, full.render())) >= 40
    assert large > 4 * full.weights.numel() > 4 * small


@pytest.mark.parametrize("series", [None, False])
def test_a_goal_ends_a_fit_before_a_roomy_size(series, photo, saved):
    field, size = saved(photo, psnr=33, size="1MB", series=series)
    assert field.report["reached"]
    assert size < 5000


@pytest.mark.parametrize("model", ["fkan", "siren"])
def test_rounding_under_a_budget_costs_under_a_twentieth_of_a_decibel(photo, saved, model):
    options = {"params": 6000, "epochs": 40, "model": model}
    (compact, small), (full, large) = (
        saved(photo, **options),
        saved(photo, full_precision=True, **options),
    )
    assert compact.report["psnr"] > full.report["psnr"] - 0.05
    assert small < 0.45 * large


@pytest.mark.parametrize("size", [600, 1100])
@pytest.mark.parametrize("series", [None, False])
def test_even_a_tiny_size_with_no_time_is_kept(series, photo, saved, size):
    assert saved(photo, size=size, time=0.01, series=series)[1] <= size


@pytest.mark.parametrize("kind", ["series", "networks", "shape"])
def test_too_small_a_size_names_one_that_works(photo, saved, kind):
    source, options = {
        "series": (photo, {}),
        "networks": (photo, {"series": False}),
        "shape": (trimesh.creation.icosphere(), {"resolution": 32}),
    }[kind]
    with pytest.raises(undula.UndulaError, match="at least") as caught:
        saved(source, size=50, **options)
    least = int(re.search(r"at least (\d+)", str(caught.value))[1])
    field, size = saved(source, size=least, **options)
    assert size <= least
    assert field.report.get("iou", 1) > 0.9


def test_a_shape_fills_its_size(saved):
    field, size = saved(trimesh.creation.torus(1, 0.3), size="4kB", resolution=96)
    assert 3800 <= size <= 4000
    assert field.report["iou"] > 0.99


@pytest.mark.parametrize("series", [None, False])
def test_an_interrupted_fit_keeps_its_size(series, photo, tmp_path):
    def progress(status):
        if status.done > 0.5:
            raise KeyboardInterrupt

    with pytest.raises(undula.Interrupted) as caught:
        undula.fit(photo, size=3000, progress=progress, series=series)
    caught.value.field.save(tmp_path / "a.und")
    assert (tmp_path / "a.und").stat().st_size <= 3000


def test_weights_that_were_trained_further_are_saved_as_they_are(photo, saved, tmp_path):
    field, _ = saved(photo, psnr=30, series=False)
    field.weights.data += 1e-3 * torch.randn(field.weights.shape, generator=torch.manual_seed(0))
    field.save(tmp_path / "a.und")
    assert torch.equal(undula.load(tmp_path / "a.und").weights, field.weights)


@pytest.mark.parametrize("scale", [0.2, 1, 2.5])
def test_a_region_decodes_only_its_tiles(photo, tmp_path, scale, monkeypatch):
    path, region = tmp_path / "a.und", [(10, 60), (200, 300)]
    undula.fit(np.tile(photo, (4, 3, 1)), params=120_000, epochs=2).save(path)
    decoded, decode = set(), coded.decode_matrices
    monkeypatch.setattr(
        coded, "decode_matrices", lambda *args: decoded.add(args[0]) or decode(*args)
    )
    part = undula.open(path)
    assert part.parameter_count > 100_000
    assert not decoded
    part.render(scale, region=region)
    some, whole = len(decoded), undula.load(path)
    assert 0 < some < 0.6 * len(decoded)
    np.testing.assert_array_equal(
        part.render(scale, region=region), whole.render(scale, region=region)
    )


@pytest.fixture
def labels():
    field = gaussian_filter(np.random.default_rng(0).normal(size=(20, 30, 25)), 2)
    return np.array([0, 3, 4, 17, 1000])[
        np.digitize(field, np.quantile(field, [0.5, 0.7, 0.8, 0.95]))
    ]


@pytest.mark.parametrize("options", [{}, {"time": 1}, {"size": "1MB"}, {"max_error": 2}])
def test_a_label_map_comes_back_exact_and_gains_no_label(labels, saved, options):
    field, size = saved(labels.astype(np.int16), **options)
    np.testing.assert_array_equal(field.render(), labels)
    assert field.report["psnr"] is None
    assert size < labels.size / 4
    for scale in (0.4, 2.3):
        assert set(np.unique(field.render(scale))) <= set(np.unique(labels))
    assert field(torch.tensor([4.2, 7.6, 9.0])).item() == labels[4, 8, 9]


def test_a_segmentation_saved_as_floats_is_a_label_map_too(labels, saved, tmp_path):
    array = labels.astype(np.float32)
    array[3, 4, 5] = np.nan
    nibabel.save(nibabel.Nifti1Image(array, np.eye(4)), tmp_path / "a.nii.gz")
    field = saved(tmp_path / "a.nii.gz")[0]
    assert field.render(fill_gaps=True)[3, 4, 5] in labels[2:5, 3:6, 4:7]
    np.testing.assert_array_equal(field.render(), array)


def test_a_picture_of_few_values_is_exact_and_a_goal_overrides_that(labels, saved, tmp_path):
    Image.fromarray(mask := labels[10].clip(0, 20).astype(np.uint8)).save(tmp_path / "a.png")
    np.testing.assert_array_equal(saved(tmp_path / "a.png")[0].render(), mask)
    assert saved(labels, psnr=20)[0].kind == "series"
    assert saved(labels, psnr=20, series=False)[0].kind == "tiled"


@pytest.mark.parametrize(("model", "size"), [("small-1", 450), ("small-1", 2000), (None, 900)])
def test_hidden_waves_keep_and_use_a_size(photo, model, size, tmp_path):
    LatentImage.encode(from_array(photo), HiddenWaves.from_pretrained(model), size=size).save(
        tmp_path / "a.und"
    )
    latent = LatentImage.load(tmp_path / "a.und")
    assert 0.95 * size <= (tmp_path / "a.und").stat().st_size <= size
    assert psnr(photo, latent.decode()) == pytest.approx(latent.encoding["psnr"])
    assert latent.encoding["psnr"] > (15 if size < 2000 else 25)


def test_the_command_line_takes_the_new_flags(photo, cli, tmp_path):
    Image.fromarray(photo).save(source := tmp_path / "a.png")
    assert 2850 <= cli("fit", source, "--size", "3 kB", "--json").results[0]["bytes"] <= 3000
    assert cli("fit", source, "--size", 3000, "--json").results[0]["skipped"]
    assert cli("fit", source, "--max-error", 4, "--force", "--json").results[0]["max_error"] <= 4
    assert (
        cli("waves", "encode", source, "--size", "1k", "--force", "--json").results[0]["bytes"]
        <= 1000
    )
    for flags in (["--size", "big"], ["--max-error", -1], ["--size", 9000, "--full-precision"]):
        assert cli("fit", source, "--force", *flags).status == 2


@pytest.mark.parametrize(
    ("text", "size"),
    [
        ("50kB", 50_000),
        (" 1.5 MB ", 1_500_000),
        ("64KiB", 65_536),
        ("2m", 2_000_000),
        ("900 bytes", 900),
        (".5k", 500),
    ],
)
def test_sizes_are_read_as_people_write_them(text, size):
    assert parse_size(text) == size


@pytest.mark.parametrize(
    "text", ["", "0", "-5", "1.5", "1,5MB", "50,000", "5 bits", "1e3", 2.5, True]
)
def test_an_unclear_size_is_refused(text):
    with pytest.raises(undula.UndulaError, match="size is"):
        parse_size(text)
