"""A field with NumPy in and out, and what it imports."""

import copy
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
import trimesh
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import undula
from undula.fields.field import Field
from undula.fields.frame import Frame
from undula.fields.labels import LabelField, Labels
from undula.fields.tiled import TiledFKAN
from undula.fields.tiling import Tiling
from undula.kernels.network import Network
from undula.nn.modules import Blueprint, Modules
from undula.signals import from_array
from undula.waves.latent import LatentImage

GOLDEN = Path(__file__).parents[1] / "storage" / "golden"
Y, X = np.mgrid[:20, :24]
WAVES = np.stack([np.sin(X / 3 + Y / n) for n in (2, 3, 5)]).astype(np.float32)
FITS = {
    "tiled": (WAVES, {"channel_axis": 0, "epochs": 20}),
    "corrected": (WAVES, {"channel_axis": 0, "epochs": 20, "max_error": 1e-7}),
    "complex": (WAVES[0] + 1j * WAVES[1], {"epochs": 20}),
    "labels": ((X // 7 + Y // 9).astype(np.uint8), {"labels": True}),
    "modules": (WAVES[0], {"model": "siren", "epochs": 5, "params": 900}),
    "shape": (trimesh.creation.icosphere(2), {"resolution": 20, "epochs": 20}),
    "shape of modules": (trimesh.creation.box(), {"resolution": 12, "model": "siren", "epochs": 9}),
}


@pytest.fixture(scope="module", params=FITS)
def path(request, tmp_path_factory):
    (source, options), path = FITS[request.param], tmp_path_factory.mktemp("open") / "a.und"
    undula.fit(source, threads=1, **options).save(path)
    return path


def points_in(field):
    spread = np.random.default_rng(0).random((50, len(field.description.shape)))
    return spread - 0.5 if field.kind == "shape" else spread * field.description.shape


def test_arrays_and_tensors_give_the_same_function(path):
    field, module = undula.open(path), undula.load(path)
    values = field(points_in(field))
    assert isinstance(values, np.ndarray)
    np.testing.assert_allclose(values, module(points_in(field)).detach(), atol=1e-9)
    assert (field.shape, field.dtype) == (module.render().shape, module.render().dtype)
    assert module.report == field.report


def test_a_field_survives_pickling_and_saving(path, tmp_path):
    field, module = undula.open(path), undula.load(path)
    expected = np.asarray(field)
    for twin in (*pickle.loads(pickle.dumps([field, module])), copy.deepcopy(module)):
        np.testing.assert_array_equal(twin.render(), expected)
        twin.save(tmp_path / "b.und")
        assert (tmp_path / "b.und").read_bytes() == path.read_bytes()


def test_threads_share_a_field(path):
    field, alone = undula.open(path), undula.open(path)
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda _: (field[3:9], field(points_in(field))), range(8)))
    for part, values in found:
        np.testing.assert_array_equal(part, alone[3:9])
        np.testing.assert_array_equal(values, alone(points_in(alone)))


def test_training_changes_the_module_and_its_report_but_no_earlier_copy(path, tmp_path):
    module = undula.load(path)
    before, points = module.numpy(), points_in(module)
    if module.kind == "labels":
        assert not any(p.requires_grad for p in module.parameters())
        return
    module(points).abs().square().mean().backward()
    torch.optim.Adam(module.parameters(), 1e-3).step()
    module.save(tmp_path / "b.und")
    after = undula.open(tmp_path / "b.und")
    np.testing.assert_allclose(after(points), module(points).detach(), atol=1e-9)
    assert not np.array_equal(after(points), before(points))
    assert after.report["modified"]
    assert "modified" not in before.report


@pytest.fixture(scope="module")
def planes():
    return undula.fit(WAVES, channel_axis=0, epochs=20).numpy()


def index(size):
    return st.integers(-size, size - 1) | st.slices(size)


@given(st.tuples(*map(index, WAVES.shape)), st.integers(0, 3), st.integers(0, 3), st.booleans())
def test_indexing_is_numpys(planes, key, start, stop, new_axis):
    key = (*key[:start], ..., *key[stop:]) if start <= stop else key[:start]
    key = (None,) * new_axis + key
    np.testing.assert_allclose(planes[key], planes.render()[key], atol=1e-5, strict=True)


@pytest.mark.parametrize("key", [3, (0, 0, 0, 0), [0, 1], 0.5, True, (..., ...)])
def test_other_indices_are_refused(planes, key):
    with pytest.raises(IndexError):
        planes[key]


def test_a_file_of_zero_weights_opens(tmp_path):
    network, tiling = Network((8, 8), (96, 96), 1), Tiling((64, 64), (32, 32), (0.5, 0.5))
    frame = Frame(from_array(np.zeros((64, 64))).description, np.array([7.0]), np.ones(1))
    weights = np.zeros(len(tiling) * network.size, np.float32)
    Field(frame, TiledFKAN(tiling, [network] * len(tiling), weights).rounded(1)).save(
        tmp_path / "a.und"
    )
    assert weights.size > 2**23 + 512 * (tmp_path / "a.und").stat().st_size
    assert undula.open(tmp_path / "a.und")[5, 5] == 7


def test_a_file_of_many_silent_modules_opens(tmp_path):
    network = Blueprint("siren", 2, 1, {"width": 32, "hidden_layers": 2})
    tiling = Tiling((256, 256), (80, 80), (0.5, 0.5))
    frame = Frame(from_array(np.zeros((256, 256))).description, np.array([7.0]), np.ones(1))
    weights = np.zeros(len(tiling) * network.size, np.float32)
    Field(frame, Modules(tiling, [network] * len(tiling), weights).rounded(1)).save(
        tmp_path / "a.und"
    )
    assert undula.open(tmp_path / "a.und")[5, 5] == 7


def test_a_large_sparse_file_states_its_parameters(cli, tmp_path):
    labels = np.zeros((6000, 6000), np.uint8)
    labels[5:9, 7:20] = 1
    frame = Frame(from_array(labels).description, np.zeros(1), np.ones(1))
    field = LabelField(frame, Labels(np.arange(2, dtype=np.uint8), labels))
    field.report = undula.fit(labels[:30, :30], labels=True).report
    field.save(tmp_path / "a.und")
    assert cli("info", tmp_path / "a.und", "--json").results[0]["parameters"] == 2 + 2 + 2 * 9


def test_commands_import_only_what_they_use(photo, tmp_path):
    Image.fromarray(photo[:32, :32]).save(tmp_path / "a.png")
    trimesh.creation.icosphere(2).export(tmp_path / "b.ply")
    LatentImage.load(GOLDEN / "waves-coded-v1.und").save(tmp_path / "e.und")
    undula.fit(photo[:32, :32]).render()  # Compiling imports SciPy.
    unused = {
        "fit a.png": "torch skimage matplotlib scipy.sparse scipy.linalg scipy.ndimage "
        "rich trimesh undula.fitting.planner",
        "info a.und": "torch numba scipy rich",
        "render a.und -o c.png": "torch scipy.sparse scipy.linalg scipy.ndimage skimage "
        "threadpoolctl rich",
        "score a.png a.und": "torch",
        "fit b.ply --resolution 16": "torch",
        "info b.und": "torch numba scipy",
        "render b.und -o c.ply": "torch",
        "score b.ply b.und": "torch",
        "fit a.png -o d.und --no-series --epochs 2 --max-error 3": "torch",
        "info d.und": "torch numba scipy",
        "info e.und": "torch numba scipy",
    }
    for command, names in unused.items():
        program = (
            f"import sys; from undula.cli import main; assert main({command.split()}) == 0;"
            f"assert not (found := sys.modules.keys() & {names.split()}), found"
        )
        run = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True)
        assert run.returncode == 0, (command, run.stderr.decode())


def test_every_kind_has_two_derivatives(path):
    module = undula.load(path)
    points = torch.tensor(points_in(module)[:4], requires_grad=True)
    assert torch.autograd.gradcheck(module, points)
    assert torch.autograd.gradgradcheck(module, points)
