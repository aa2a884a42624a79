"""Exported graphs, run in onnxruntime, against the fields that they came from."""

import dataclasses
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
import trimesh
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

import undula
from undula.config import models
from undula.errors import UndulaError
from undula.export.onnx import graph
from undula.fields.corrected import Corrected, CorrectedField, Patches
from undula.fields.field import Field
from undula.fields.frame import Frame
from undula.fields.light import Light
from undula.fields.series.model import Series
from undula.fields.summed import Sum
from undula.fields.tiled import TiledFKAN
from undula.fields.tiling import Tiling
from undula.kernels.network import Network
from undula.signals import Description

GOLDEN = Path(__file__).parent.parent / "storage" / "golden" / "0.1.0"
Y, X = np.mgrid[:20, :24]
WAVES = np.stack([50 * np.sin(X / 3 + Y / n) + 9 * n for n in (2, 5)], -1)
STRIPES = X // 3 % 2 * 200 + Y


def fitted(source, **options):
    return undula.fit(source, threads=1, **options).numpy()


def tiles(shape=(20, 24), counts=(3, 3), overlap=1.5, dtype="float64"):
    """They disagree wildly, so that any flaw in blending them shows."""
    axes = len(shape)
    kinds = [
        Network(tuple(range(2, 2 + axes)), (5, 4), 2),
        Network((0,) * axes, (), 2),
        Network((0,) * (axes - 1) + (1,), (9,), 2),
        Network((0,) * axes, (3,), 2),
    ]
    tiling = Tiling(shape, counts, (overlap,) * axes)
    networks = [kinds[tile % 4] for tile in range(len(tiling))]
    weights = np.random.default_rng(0).normal(0, 0.4, sum(n.size for n in networks))
    description = Description("array", shape, 1 if "complex" in dtype else 2, axes, dtype)
    frame = Frame(description, np.array([10.0, -3]), np.array([2.0, 1]))
    return Field(frame, TiledFKAN(tiling, networks, weights.astype(np.float32)))


def series():
    field = fitted(WAVES, channel_axis=-1, psnr=45)
    assert field.kind == "series"
    return field


def placed():
    field, placement = series(), np.array([[5e5 + 0.01, -2], [0.25, 3]])
    return Field(dataclasses.replace(field.frame, placement=placement), field.model)


def summed():
    return Field((field := series()).frame, Sum(tiles().model, field.model))


def light():
    return Field((field := series()).frame, Light(field.model, np.array([[1.0, 0], [12, 3]])))


def corrected(dtype="float64"):
    field, rng = tiles(dtype=dtype), np.random.default_rng(2)
    model = Corrected(field.model, np.array([0.1, 0.3]), rng.integers(-3, 4, WAVES.shape))
    places = np.arange(0, X.size * field.description.channels, 7)
    values = rng.normal(size=len(places)) * (1 + 2j if "complex" in dtype else 1)
    return CorrectedField(field.frame, model, Patches(places, values))


def exact(samples):
    field = fitted(samples, max_error=0, labels=False)
    assert field.kind == "samples"
    return field


def shape():
    field = fitted(
        trimesh.creation.cylinder(1, 1.5, 12).apply_translation([40, 0, -3]), resolution=24
    )
    assert field.model.kind == "pyramid"
    return field


KINDS = {
    **{make.__name__: make for make in (tiles, series, placed, summed, light, corrected, shape)},
    "complex corrected": lambda: corrected("complex128"),
    "complex": lambda: fitted(WAVES[..., 0] + 1j * WAVES[..., 1]),
    "sound": lambda: fitted(np.sin(np.arange(3000) ** 1.3 / 50)),
    "volume": lambda: fitted(np.sin(np.indices((9, 10, 11)).prod(0) / 99), channel_axis=None),
    "four axes": lambda: fitted(np.sin(np.indices((5, 1, 2, 7)).sum(0) / 3)),
    "derivatives": lambda: fitted(np.sin(np.indices((9, 10, 11)).prod(0) / 99), derivatives=1),
    "one row": lambda: fitted(WAVES[:1, :, 0]),
    "gaps": lambda: fitted(np.where(X > 15, np.nan, WAVES[..., 0])),
    "exact": lambda: exact(STRIPES.astype(np.uint8)),
    "exact, far from zero": lambda: exact(300 + STRIPES.astype(np.float32) / 2**14),
    "far from zero": lambda: fitted(1e9 + WAVES[..., 0]),
    "narrow counts": lambda: fitted((60_000 + WAVES[..., 0] / 10).astype(np.uint16), psnr=30),
    "huge": lambda: fitted(1e200 * WAVES[..., 0]),
    "tiny": lambda: fitted(1e-200 * WAVES[..., 0]),
    "labels": lambda: fitted((X // 7 + Y // 9).astype(np.uint8), labels=True),
}


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("onnx") / "a.onnx"


def opened(path):
    onnx.checker.check_model(path, full_check=True)
    assert [(each.domain, each.version) for each in onnx.load(path).opset_import] == [("", 18)]
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options)
    return lambda points: session.run(["values"], {"points": points})[0]


def exported(field, path):
    undula.export_onnx(field, path)
    return opened(path)


def scattered(field, count=500):
    """Anywhere in and around the span, then on samples and halfway between them."""
    sizes, rng = np.array(field.description.shape), np.random.default_rng(1)
    size = count, len(sizes)
    indices = np.r_[rng.uniform(-1.5, sizes + 0.5, size), rng.integers(-1, 2 * sizes, size) / 2]
    origin, step = (0, 1) if field.frame.placement is None else field.frame.placement
    return (origin + step * indices).astype(np.float32)


def assert_agrees(run, field, points=None):
    points = scattered(field) if points is None else points
    expected, found = np.ascontiguousarray(field(points)).view(float), run(points)
    assert found.shape == expected.shape
    assert (abs(found - expected).max(0) <= 1e-4 * np.ptp(expected, 0)).all()


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_field_agrees(kind, path):
    field = KINDS[kind]()
    assert_agrees(exported(field, path), field)


@pytest.mark.parametrize(
    "name",
    [
        *("alpha", "bounded", "few-colours", "lossless", "mesh", "points", "scan"),
        *("mesh-siren", "incode", "ffn", "wire-complex"),
    ],
)
def test_released_files_agree(name, path):
    run = exported(GOLDEN / f"{name}.und", path)
    assert_agrees(run, undula.open(GOLDEN / f"{name}.und"))
    assert b".py" not in path.read_bytes()


@pytest.mark.parametrize(("model", "epochs"), [("fkan:tanh", 10), ("wire", 25)])
def test_the_papers_steep_networks_agree(photo, model, epochs, path):
    field = fitted(photo[:16, :16], model=model, preset="paper", epochs=epochs)
    assert_agrees(exported(field, path), field)


@settings(max_examples=12)
@given(
    sides=st.lists(st.tuples(st.integers(1, 4), st.integers(0, 9)), min_size=1, max_size=3),
    overlap=st.sampled_from([0.5, 1.25, 2]),
)
def test_any_tiling_agrees(sides, overlap, path):
    shape, counts = zip(*((4 * count + more, count) for count, more in sides), strict=True)
    field = tiles(shape, counts, overlap)
    assert_agrees(exported(field, path), field)


@pytest.mark.parametrize("make", [tiles, series])
def test_any_number_of_points_goes_through_in_chunks(make, path, monkeypatch):
    monkeypatch.setattr(graph, "MOST_POINTS", 16)
    run, points = exported(field := make(), path), scattered(field)
    for count in (0, 1, 15, 16, 17, 33, 1000):
        found = run(points[:count])
        assert found.dtype == np.float32
        np.testing.assert_allclose(found, field(points)[:count], atol=1e-4)


@pytest.mark.parametrize("make", [corrected, series, KINDS["labels"]])
def test_points_that_are_not_finite_give_nan_or_the_edge(make, path):
    points = np.array([[np.nan, 3], [np.inf, -np.inf], [-3e38, 2]], np.float32)
    found = exported(field := make(), path)(points)
    assert np.isnan(found[0]).all()
    np.testing.assert_allclose(found[1:], field(points[1:]), atol=1e-4)


def test_extreme_values_and_large_labels_stay_exact(path):
    source = np.where(((X > 15) & (Y > 12))[..., None], -9999, WAVES)
    source[3, 4, 1] = source[0, 0, 0] = 2.0**200
    field, points = fitted(source, channel_axis=-1), np.argwhere(X >= 0).astype(np.float32) + 0.3
    found, extreme = exported(field, path)(points), abs(source.reshape(-1, 2)) > 999
    assert np.array_equal(found[extreme], source.reshape(-1, 2)[extreme])
    np.testing.assert_allclose(found, field(points), atol=1e-4)

    labels = (X // 7 + 2**30 + 1).astype(np.uint32)
    assert np.array_equal(exported(fitted(labels, labels=True), path)(points)[:, 0], labels.ravel())


class Hashed(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        self.register_buffer("primes", torch.tensor([1, 2654435761]))
        self.table, self.last = nn.Embedding(50, 4), nn.Linear(4, outputs)
        self.norm = nn.BatchNorm1d(4)

    def forward(self, x):
        return self.last(self.norm(self.table(((8 * x).floor().long() * self.primes).sum(-1) % 50)))


class Branching(nn.Linear):
    def forward(self, x):
        return super().forward(x if x.abs().max() < 2 else x / 2)


def test_a_registered_model_agrees_or_is_refused(path, tmp_path, monkeypatch, capfd):
    monkeypatch.setattr(models, "_registered", {})
    undula.register_model("hashed", Hashed)
    undula.register_model("branching", Branching)
    field = fitted(WAVES[..., 0], model="hashed", preset="paper", epochs=2)
    assert_agrees(exported(field, path), field, scattered(field)[:500])
    field = fitted(WAVES[..., 0], model="branching", preset="paper", epochs=1)
    with pytest.raises(UndulaError, match="cannot export the model 'branching'"):
        undula.export_onnx(field, tmp_path / "a.onnx")
    assert (capfd.readouterr(), list(tmp_path.iterdir())) == (("", ""), [])


def test_the_command_exports_one_variable_of_a_dataset(cli, tmp_path):
    np.savez(tmp_path / "a.npz", u=WAVES[..., 0], v=WAVES[..., 1])
    undula.fit(tmp_path / "a.npz").save(stored := tmp_path / "a.und")
    command = "export", stored, "-o", tmp_path / "a.onnx"
    assert "--variable" in cli(*command).err
    assert cli(*command, "--variable", "v").status == 0
    assert_agrees(opened(tmp_path / "a.onnx"), undula.open(stored)["v"])
    assert "--force" in cli(*command, "--variable", "u").err


def test_a_module_exports_as_it_is_now(path):
    module = undula.fit(WAVES[..., 0], psnr=45)
    module.weights.data *= 2
    assert_agrees(exported(module, path), module.numpy())


def test_mistakes_are_refused_and_write_nothing(tmp_path, monkeypatch):
    field, output = series(), tmp_path / "a.onnx"
    field.save(stored := tmp_path / "a.und")
    mistakes = {
        "Hidden Waves": (GOLDEN.parent / "waves-v1.und", output),
        "give a field": (WAVES, output),
        "for datasets": (field, output, "u"),
        "input": (stored, stored),
    }
    for message, arguments in mistakes.items():
        with pytest.raises(UndulaError, match=message):
            undula.export_onnx(*arguments)
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(UndulaError, match=r"undula\[onnx\]"):
        undula.export_onnx(field, output)
    assert list(tmp_path.iterdir()) == [stored]


def test_a_field_too_large_for_protobuf_is_refused_before_it_is_decoded(path, monkeypatch):
    field = series()
    field.model.shape = (20_000, 20_000)
    monkeypatch.setattr(Series, "samples", None)
    with pytest.raises(UndulaError, match=r"3\.20 GB, and an ONNX file holds 2\.13 GB"):
        undula.export_onnx(field, path)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_memory_does_not_grow_with_the_points(path):
    """Whole, the samples that these points read would take 2.6 GB."""
    undula.export_onnx(fitted(np.sin(np.indices((6, 6, 6, 6)).sum(0) / 3)), path)
    script = (
        "import numpy, onnxruntime, sys\n"
        "points = numpy.ones((100_000, 4), 'f4')\n"
        "onnxruntime.InferenceSession(sys.argv[1]).run(None, {'points': points})\n"
        "print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
    )
    assert int(subprocess.check_output([sys.executable, "-c", script, path])) < 400_000
