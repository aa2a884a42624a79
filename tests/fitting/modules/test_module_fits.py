"""Goals, budgets and awkward inputs, for the paper preset and for the baselines on tiles."""

import numpy as np
import pytest
import torch
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import undula
from undula.config import FitOptions
from undula.fitting.inputs import read_signal
from undula.fitting.modules import paper, start_module_fit
from undula.fitting.problem import Problem
from undula.fitting.statistics import Statistics
from undula.nn import FKAN
from undula.nn.registry import MODELS

PAPER, TILED = {"preset": "paper", "params": 3000}, {"model": "siren", "params": 3000}
both = pytest.mark.parametrize("options", [PAPER, TILED], ids=["paper", "tiled"])


@pytest.fixture
def image(photo):
    return photo[32:64, 32:80]


def saved(field, path):
    field.save(path)
    return path.read_bytes()


@pytest.mark.parametrize(
    ("model", "count"),
    {"fkan": 436_355, "siren": 528_387, "wire": 528_643, "incode": 436_775, "ffn": 466_179}.items(),
)
def test_the_paper_preset_trains_the_published_network(image, model, count):
    options = FitOptions(preset="paper", model=model)
    fit = start_module_fit(Problem.pose(Statistics.take(read_signal(image)), options), options)
    assert sum(parameter.numel() for parameter in fit.network.parameters()) == count
    assert fit.field().parameter_count == 6 + (198_915 + 4 if model == "incode" else count)
    assert np.allclose(fit.problem.targets + fit.shift, image / 255, atol=1e-6)


def test_stopping_early_does_not_change_the_schedule(image):
    short, long = [], []
    undula.fit(image, **PAPER, epochs=3, progress=lambda status: short.append(status.psnr))
    undula.fit(image, **PAPER, epochs=9, progress=lambda status: long.append(status.psnr))
    assert short == long[:3]
    assert paper.published_schedule(1e-4, 10**6, False).rate(250) == pytest.approx(10**-4.5)
    assert paper.published_schedule(1e-4, 10**6, True).rate(200) == pytest.approx(2e-5)


@pytest.mark.parametrize(
    ("options", "goal"), [({"preset": "paper", "params": 40_000}, 14), ({"model": "siren"}, 30)]
)
def test_a_goal_is_reached_and_ends_the_fit(image, options, goal):
    report = undula.fit(image[:16, :16], **options, psnr=goal, epochs=400).report
    assert report["reached"]
    assert report["psnr"] >= goal
    assert report["epochs"] < 400 or "model" in options


@both
def test_equal_fits_give_equal_bytes_and_leave_pytorch_as_it_was(photo, options, tmp_path):
    before, threads = torch.get_rng_state(), torch.get_num_threads()
    files = [
        saved(undula.fit(photo[:48], **options, epochs=2, **more), tmp_path / "a.und")
        for more in ({"threads": 1}, {"threads": 2}, {"seed": 1})
    ]
    undula.load(tmp_path / "a.und")
    assert files[0] == files[1] != files[2]
    assert torch.equal(torch.get_rng_state(), before)
    assert torch.get_num_threads() == threads


@both
def test_masked_samples_have_no_effect(image, options, tmp_path):
    mask = np.random.default_rng(0).random(image.shape[:2]) < 0.5
    spoilt = np.where(mask[..., None], image, np.uint8(255))
    first, second = (undula.fit(x, mask=mask, **options, epochs=4) for x in (image, spoilt))
    assert saved(first, tmp_path / "a.und") == saved(second, tmp_path / "b.und")
    assert first.report["filled"] == (~mask).sum()


@both
def test_ctrl_c_keeps_the_best_so_far(image, options):
    scores = []

    def interrupt(status):
        scores.append(status.psnr)
        if len(scores) == 3:
            raise KeyboardInterrupt

    with pytest.raises(undula.Interrupted) as caught:
        undula.fit(image, **options, epochs=100, progress=interrupt)
    report = caught.value.field.report
    assert report["epochs"] < 100
    assert report["psnr"] == pytest.approx(max(scores), abs=1.5)
    assert report["psnr"] > scores[0]


@both
def test_a_time_budget_alone_ends_the_fit(image, options):
    assert 0 < undula.fit(image, **options, time=1e-3).report["epochs"] <= 1


def test_a_fit_that_diverges_saves_finite_weights(image, monkeypatch, tmp_path):
    monkeypatch.setattr(paper, "USUAL_RATE", 1e30)
    field = undula.fit(image, **PAPER, epochs=50)
    field.save(tmp_path / "a.und")
    assert field.report["epochs"] < 50
    assert undula.load(tmp_path / "a.und")(torch.zeros(2)).isfinite().all()


@pytest.mark.parametrize(
    ("options", "least"),
    [({"preset": "paper", "params": 40_000, "epochs": 80}, 5), ({**TILED, "epochs": 100}, 30)],
)
def test_complex_signals_come_back_complex(options, least):
    """A real network could reach 3 dB at most."""
    signal = np.exp(1j * np.add.outer(np.arange(16) / 3, np.arange(16) / 5)).astype(np.complex64)
    field = undula.fit(signal, **options)
    assert field.render().dtype == np.complex64
    assert -10 * np.log10(np.mean(np.abs(field.render() - signal) ** 2)) > least
    assert field(torch.zeros(1, 2)).is_complex()
    if isinstance(network := field.networks[0], FKAN):
        assert network(torch.zeros(1, 2)).is_complex()


def test_a_tiled_baseline_reaches_an_iou():
    ball, estimates = np.square(np.indices((12, 12, 12)) - 5.3).sum(0) < 20, []
    options = FitOptions(model="siren", iou=0.9, epochs=30)
    fit = start_module_fit(
        Problem.pose(Statistics.take(read_signal(ball)), options), options, occupancy=True
    )
    fit.run(lambda status: estimates.append(status.iou))
    found = fit.field().render()
    assert (found & ball).sum() / (found | ball).sum() >= 0.9
    assert estimates[-1] > 0.8


@settings(max_examples=15, phases=[Phase.generate])
@given(
    shape=st.lists(st.integers(1, 7), min_size=1, max_size=4),
    dtype=st.sampled_from(["uint8", "int16", "float64", "complex64"]),
    model=st.sampled_from(list(MODELS)),
    preset=st.sampled_from(["tiled", "paper"]),
    params=st.integers(200, 3000),
)
def test_any_signal_fits_within_its_budget(shape, dtype, model, preset, params):
    signal = np.random.default_rng(0).integers(200, size=(*shape, 2)).astype(dtype)
    options = {"model": model, "preset": preset, "params": params, "epochs": 3}
    field = undula.fit(signal, channel_axis=-1, **options)
    assert field.parameter_count <= params
    assert field.report["epochs"] <= 3
    assert (field.render().shape, field.render().dtype) == (signal.shape, signal.dtype)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": "siren", "activation": "tanh"}, "belongs to fkan"),
        ({"preset": "paper", "activation": "complex"}, "belongs to wire"),
        ({"preset": "paper", "params": 20}, "needs at least"),
        ({"model": "wire", "params": 8}, "needs at least"),
    ],
)
def test_senseless_options_are_refused(image, options, message):
    with pytest.raises(undula.UndulaError, match=message):
        undula.fit(image, **options)
