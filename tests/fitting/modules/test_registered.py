"""Models from outside the package: any module fits, saves and loads, and faults are named."""

import os
import subprocess
import sys
from functools import partial

import numpy as np
import pytest
import torch
from torch import nn

import undula
import undula.nn
from undula import UndulaError
from undula.config import models
from undula.fields.metrics import psnr
from undula.storage.container import read_container, write_container

PACKAGE = """
import torch
from torch import nn


class Gauss(nn.Module):
    def __init__(self, in_features, out_features, width=256):
        super().__init__()
        self.first, self.second = nn.Linear(in_features, width), nn.Linear(width, width)
        self.last = nn.Linear(width, out_features)

    def forward(self, x):
        for layer in self.first, self.second:
            x = torch.exp(-(3 * layer(x)).square())
        return self.last(x)
"""
presets = pytest.mark.parametrize("preset", ["tiled", "paper"])


def mlp(inputs, outputs, width=32, activation=nn.Tanh, rate=1e-2):
    layers = nn.Linear(inputs, width), activation(), nn.Linear(width, width), activation()
    network = nn.Sequential(*layers, nn.Linear(width, outputs))
    network.learning_rate = rate
    return network


def fixed(inputs, outputs):
    return mlp(inputs, outputs, 16)


def bounded(inputs, outputs, hidden_dim=32):
    return mlp(inputs, outputs, hidden_dim).append(nn.Sigmoid())


def normed(inputs, outputs, width=32):
    return mlp(inputs, outputs, width).insert(1, nn.BatchNorm1d(width)).insert(3, nn.Dropout(0.01))


class Features(nn.Module):
    """Random tensors outside its `state_dict`, float32 alone, and only even widths."""

    learning_rate = 1e-2

    def __init__(self, inputs, outputs, width=32):
        super().__init__()
        self.frequencies = 2 * torch.randn(inputs, width // 2)
        self.register_buffer("phases", torch.rand(width // 2), persistent=False)
        self.rest = mlp(width, outputs, width)

    def forward(self, x):
        angles = x.float() @ self.frequencies + self.phases
        return self.rest(torch.cat([angles.sin(), angles.cos()], -1))


class Awkward(nn.Module):
    """Shared, frozen, unused, scalar and complex parameters, and a branch on a value."""

    learning_rate = 1e-2

    def __init__(self, inputs, outputs, width=16):
        super().__init__()
        self.first, self.unused = nn.Linear(inputs, width), nn.Linear(1, 1)
        self.second = self.third = nn.Linear(width, width)
        self.last = nn.Linear(width, outputs, dtype=torch.cfloat)
        self.gain = nn.Parameter(torch.tensor(torch.ones(3).sum().item()))
        self.frozen = nn.Parameter(torch.rand(width), requires_grad=False)

    def forward(self, x):
        assert x.isfinite().all()
        z = self.third(self.second(torch.sin(self.gain * self.first(x) + self.frozen)).tanh())
        return self.last(torch.exp(1j * z)).real


class Table(nn.Module):
    """Features looked up by a hash, which start near zero."""

    learning_rate = 1e-2

    def __init__(self, inputs, outputs):
        super().__init__()
        self.register_buffer("primes", torch.tensor([1, 2654435761, 805459861][:inputs]))
        self.table, self.last = nn.Embedding(1100, 2), nn.Linear(2, outputs)
        nn.init.uniform_(self.table.weight, -1e-4, 1e-4)

    def forward(self, x):
        return self.last(self.table(((8 * x).floor().long() * self.primes).sum(-1) % 1100))


@pytest.fixture(autouse=True)
def _forget(monkeypatch):
    monkeypatch.setattr(models, "_registered", {})


@pytest.fixture
def image(photo):
    return photo[40:56, 40:64]


def fit(source, model, **options):
    undula.register_model("mine", model)
    return undula.fit(source, model="mine", **{"epochs": 2, "threads": 1} | options)


def install(folder, package, target):
    (info := folder / f"{package}-1.0.dist-info").mkdir()
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {package}\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(f"[undula.models]\ngauss = {target}\n")


@presets
@pytest.mark.parametrize("model", [mlp, fixed, bounded, normed, Features, Awkward, Table])
def test_any_module_learns_within_a_budget_and_loads_as_it_was(image, tmp_path, model, preset):
    before, budget = torch.get_rng_state(), 2400 if model is Table else 700
    field = fit(image, model, preset=preset, params=budget, epochs=80 if preset == "tiled" else 250)
    assert torch.equal(torch.get_rng_state(), before)
    assert budget / 2 < field.parameter_count <= budget
    assert field.report["psnr"] > 3 + psnr(image, np.broadcast_to(image.mean((0, 1)), image.shape))

    field.save(path := tmp_path / "a.und")
    loaded = undula.load(path)
    assert np.array_equal(loaded.render(), field.render())
    assert type(loaded.networks[0]) is type(model(2, 3))
    points = torch.tensor(np.indices(image.shape[:2]), dtype=torch.float64).movedim(0, -1)
    values = loaded(points).detach().numpy()
    assert np.abs(values.clip(0, 255) - field.render()).max() < 0.6
    assert undula.open(path).gradient(points.numpy()).shape == (*image.shape, 2)


def test_tiles_reach_a_goal_and_flat_ones_stay_constants(photo, tmp_path):
    image = np.pad(photo[40:56, 40:56, 0], ((0, 16), (0, 400)))
    field = fit(image, Features, psnr=40, epochs=30)
    field.save(tmp_path / "a.und")
    loaded = undula.load(tmp_path / "a.und")
    assert psnr(image, loaded.render()) >= 40
    assert {type(network).__name__ for network in loaded.networks} == {"Features", "Constant"}


def test_a_model_of_one_size_gets_the_tiles_that_the_budget_affords(photo):
    field = fit(photo[:64], fixed, params=1700)
    assert 1 < len(field.networks) <= 4
    assert all(type(network) is nn.Sequential for network in field.networks)


def test_tiles_find_the_rate_of_a_network_with_small_weights(image):
    """At the usual rate, a frequency of 30 would throw it about."""
    own = fit(image, partial(undula.nn.SIREN, first_frequency=10), params=900, epochs=150)
    tuned = undula.fit(image, model="siren", params=900, epochs=150, threads=1)
    assert own.report["psnr"] > tuned.report["psnr"] - 4


@presets
def test_a_shape_fits(preset):
    ball = np.square(np.indices((12, 12, 12)) - 5.3).sum(0) < 20
    assert fit(ball, Features, preset=preset, params=2000, epochs=40).report["iou"] > 0.8


@presets
def test_dropout_gives_equal_bytes_from_equal_seeds(image, tmp_path, preset):
    for name in "ab":
        torch.rand(1)
        fit(image, normed, preset=preset, params=700, epochs=5).save(tmp_path / f"{name}.und")
    assert (tmp_path / "a.und").read_bytes() == (tmp_path / "b.und").read_bytes()


def test_a_loaded_field_trains_on_and_saves(image, tmp_path):
    field, points = fit(image, Awkward, params=700), torch.rand(50, 2) * 15
    field(points).square().mean().backward()
    before = field(points)
    torch.optim.Adam(field.parameters()).step()
    field.save(tmp_path / "a.und")
    assert field(points).square().mean() < before.square().mean()
    assert torch.allclose(undula.load(tmp_path / "a.und")(points), field(points))


def test_an_installed_model_is_compared_and_its_file_opens_in_a_new_process(
    image, tmp_path, monkeypatch, cli
):
    (tmp_path / "gauss_net.py").write_text(PACKAGE)
    install(tmp_path, "gauss_net", "gauss_net:Gauss")
    np.save(source := tmp_path / "a.npy", image[..., 0])
    with monkeypatch.context() as patch:
        patch.syspath_prepend(tmp_path)
        budget = "--params", 600, "--epochs", 60, "--threads", 1, "--json"
        run = cli("compare", source, "-o", tmp_path / "out", "--models", "gauss", *budget)
    record = run.results[0]["results"][0]
    assert record["model"] == "gauss"
    assert record["psnr"] > 25

    path = tmp_path / "out" / record["output"]
    assert b"gauss_net" not in repr(read_container(path).header).encode()
    command = sys.executable, "-m", "undula", "render", path, "-o", tmp_path / "b.npy"
    paths = os.pathsep.join([str(tmp_path), *sys.path])
    subprocess.run(command, check=True, env=os.environ | {"PYTHONPATH": paths})
    assert psnr(image[..., 0], np.load(tmp_path / "b.npy")) == pytest.approx(record["psnr"])

    models._registered.clear()
    with pytest.raises(UndulaError, match=r"needs the model 'gauss'.*register_model"):
        undula.open(path)
    assert "gauss, tiled preset" in cli("info", path).out


def test_packages_that_are_broken_or_clash_are_named(image, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    install(tmp_path, "first", "absent_module:Net")
    with pytest.raises(UndulaError, match="does not load from absent_module:Net"):
        undula.fit(image, model="gauss")
    install(tmp_path, "second", "other_module:Net")
    os.utime(tmp_path, (0, 0))  # Python lists a folder again only if its time has changed.
    with pytest.raises(UndulaError, match="absent_module:Net or other_module:Net"):
        undula.fit(image, model="gauss")


@presets
@pytest.mark.parametrize("edited", [partial(mlp, activation=nn.ReLU), fixed, Features])
def test_a_file_refuses_a_model_that_has_changed(image, tmp_path, preset, edited):
    field = fit(image, mlp, preset=preset, params=700)
    field.save(tmp_path / "a.und")
    undula.register_model("mine", edited)
    with pytest.raises(UndulaError, match="'mine' has changed"):
        undula.open(tmp_path / "a.und")
    assert psnr(image, field.render()) == pytest.approx(field.report["psnr"])


@pytest.mark.parametrize("edit", [{"activation": nn.ReLU}, {"rate": 1e-3}, {"width": 8}])
def test_a_comparison_fits_an_edited_model_again(image, tmp_path, edit):
    np.save(source := tmp_path / "a.npy", image[..., 0])

    def reused(model):
        undula.register_model("mine", model)
        options = {"preset": "paper", "epochs": 2, "threads": 1, "output": tmp_path / "out"}
        return undula.compare(source, ["mine"], **options)["inputs"][0]["results"][0]["reused"]

    edited = partial(mlp, **edit)
    assert [reused(model) for model in (mlp, mlp, edited, edited)] == [False, True, False, True]


@pytest.mark.parametrize("config", [{"width": 10**6}, {"width": "8"}, {"width": 8, "rate": 1}])
def test_a_file_passes_a_model_nothing_but_a_likely_width(image, tmp_path, config):
    fit(image, mlp, preset="paper").save(path := tmp_path / "a.und")
    container = read_container(path)
    container.header["networks"][0][1] = config
    write_container(path, container)
    undula.register_model("mine", lambda *_, width=32, rate=0: pytest.fail("It was built."))
    with pytest.raises(UndulaError, match=r"impossible|has changed"):
        undula.open(path)


class Shuffled(nn.Linear):
    def __init__(self, inputs, outputs):
        super().__init__(inputs, outputs)
        self.shift = np.random.default_rng().random()

    def forward(self, x):
        return super().forward(x) + 1e6 * self.shift


class Centred(nn.Linear):
    def forward(self, x):
        return super().forward(x - x.mean(0))


@presets
@pytest.mark.parametrize(
    ("model", "message"),
    [
        (lambda inputs, outputs: nn.Linear(inputs, 1), r"4 points give \(4, 1\)"),
        (lambda inputs, outputs: nn.Linear(5, outputs), r"from points \(n, 2\)"),
        (lambda inputs, outputs, width: None, "missing 1 required"),
        (lambda inputs, outputs: torch.sin, "not a torch.nn.Module"),
        (lambda inputs, outputs: nn.Identity(), "no parameters"),
        (Shuffled, "random numbers that a file would lose"),
        (Centred, "on the other points"),
        (fixed, r"mine needs at least 3\d\d here, unless you give it a keyword argument width"),
    ],
)
def test_a_model_that_cannot_work_is_refused_with_the_cause(image, preset, model, message):
    with pytest.raises(UndulaError, match=message):
        fit(image, model, preset=preset, params=200)


@pytest.mark.parametrize(
    ("name", "model", "message"),
    [
        ("siren", mlp, "Undula's own"),
        ("dct", mlp, "Undula's own"),
        ("../mine", mlp, "cannot name"),
        ("a:b", mlp, "cannot name"),
        ("mine", nn.Linear(2, 3), "a Linear object"),
    ],
)
def test_a_senseless_registration_is_refused(name, model, message):
    with pytest.raises(UndulaError, match=message):
        undula.register_model(name, model)


def test_an_unknown_model_lists_the_known_ones(image):
    undula.register_model("mine", mlp)
    with pytest.raises(UndulaError, match="ffn, mine, or add yours"):
        undula.fit(image, model="nerf")
