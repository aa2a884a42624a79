"""Stacks of the paper preset, on the CPU and without a graph, against one fit at a time."""

import copy

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import undula
from undula.config import FitOptions
from undula.evaluation import trials
from undula.fitting.inputs import open_input
from undula.fitting.modules import paper, steps

NETWORKS = ["fkan", "siren", "wire", "wire:complex", "incode", "ffn", "ffn:gaussian"]


@pytest.fixture
def images(photo):
    return [photo[:12, :20], photo[40:60, 50:62]]


@pytest.fixture
def stacking(monkeypatch):
    def allow(most):
        for module in (paper, trials):
            monkeypatch.setattr(module, "stack_size", lambda *_: most)

    return allow


def start(signal, mask=None, **options):
    """With batches of 100, so that an epoch ends on a short one."""
    options = {"preset": "paper", "params": 2500, "epochs": 2, "threads": 1} | options
    parsed = FitOptions(**options, device="cpu")
    fit = paper.PaperFit(open_input(signal, mask, parsed).pose().whole(), parsed)
    fit.schedule = fit.schedule._replace(batch=100)
    return fit


def trained(fits):
    scores = [[] for _ in fits]
    paper.train(fits, [own.append for own in scores])
    return [[status.psnr for status in own] for own in scores]


def assert_same_when_stacked(make, stacking, monkeypatch):
    alone, stacked = make(), make()
    first = [fit.field().model.weights for fit in alone]
    rng, order = copy.deepcopy(alone[0].rng), np.arange(alone[0].problem.count)
    expected = [trained([fit])[0] for fit in alone]

    def shuffle_as_the_host_does(*_, **__):
        rng.shuffle(order)
        return torch.tensor(order)

    class Warmed(steps.Stack):
        def __init__(self, fits):
            super().__init__(fits)
            self.warm_up()

    stacking(len(stacked))
    monkeypatch.setattr(torch, "randperm", shuffle_as_the_host_does)
    monkeypatch.setattr(steps, "Stack", Warmed)
    monkeypatch.setattr(steps, "DEVICE_CHUNK", 64)
    np.testing.assert_allclose(trained(stacked), expected, atol=0.01)
    for before, *fits in zip(first, alone, stacked, strict=True):
        wanted, found = (fit.field().model.weights - before for fit in fits)
        assert np.linalg.norm(found - wanted) < 0.01 * np.linalg.norm(wanted)


@pytest.mark.parametrize("model", NETWORKS)
def test_wide_and_upright_images_learn_as_they_do_alone(images, model, stacking, monkeypatch):
    assert_same_when_stacked(lambda: [start(x, model=model) for x in images], stacking, monkeypatch)


@pytest.mark.parametrize("count", [1, 2])
def test_complex_lines_with_gaps_learn_as_they_do_alone(count, stacking, monkeypatch):
    at = np.arange(300)

    def make():
        return [start(np.exp(1j * at / (9 + n)), at % 4 != n) for n in range(count)]

    assert_same_when_stacked(make, stacking, monkeypatch)


@pytest.mark.parametrize("model", NETWORKS)
def test_a_step_takes_nothing_from_the_host_and_gives_it_nothing(images, model):
    """A CUDA graph could not record either."""
    stack, called = steps.Stack([start(x, model=model) for x in images]), set()
    stack.warm_up()

    class Recording(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            called.add(func.overloadpacket.__name__)
            return func(*args, **(kwargs or {}))

    with Recording():
        next(stack.epoch(1e-4))
    assert "bmm" in called
    assert not called & {"lift_fresh", "_local_scalar_dense", "nonzero"}


def test_a_network_that_diverges_ends_alone(images, stacking):
    stacking(2)
    fits = [start(x, model="siren", epochs=3) for x in images]
    fits[0].network.output.bias.data[:] = torch.inf
    lost, sound = trained(fits)
    assert lost == [None]
    assert sound == pytest.approx(trained([start(images[1], model="siren", epochs=3)])[0], abs=0.01)
    assert [fit.epochs for fit in fits] == [1, 3]


def test_a_comparison_stacks_like_inputs_and_resumes(photo, images, stacking, tmp_path):
    paths = [tmp_path / f"{name}.npy" for name in "abc"]
    for path, image in zip(paths, [*images, photo[:12, :12]], strict=True):
        np.save(path, image)
    options = {"preset": "paper", "params": 900, "epochs": 4, "device": "cpu", "channel_axis": -1}
    labels = []

    def results(name, stop=None, **more):
        class Watch:
            def __init__(self, label):
                labels.append(label)

            def __enter__(self):
                return self.interrupt if labels[-1] == stop else None

            def __exit__(self, *_):
                pass

            def interrupt(self, _):
                raise KeyboardInterrupt

        labels.clear()
        found = undula.compare(
            paths, "siren,ffn", output=tmp_path / name, watch=Watch, **options, **more
        )
        return [record for entry in found["inputs"] for record in entry["results"][:2]]

    alone = results("alone")
    stacking(8)
    with pytest.raises(KeyboardInterrupt):
        results("stacked", stop="2 inputs, ffn")
    stacked = results("stacked")
    assert [label for label in labels if "inputs" in label] == ["2 inputs, ffn"]
    assert [record["reused"] for record in stacked] == [True, False, True, False, False, False]
    for found, expected in zip(stacked, alone, strict=True):
        assert found["psnr"] == pytest.approx(expected["psnr"], abs=0.01)
        assert found["curve"]["epochs"] == [1, 2, 3, 4]
        assert found["seconds"] == pytest.approx(found["curve"]["seconds"][-1], abs=1)
    timed = trials.Contender.parse("siren", FitOptions(**options, time=1))
    assert trials.find_stacks(timed, paths, tmp_path) == []
