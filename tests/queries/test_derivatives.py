"""Values, gradients and Hessians at points, on every kind of field and through both faces."""

import dataclasses

import numpy as np
import pytest
import torch
import trimesh
from hypothesis import assume, given
from hypothesis import strategies as st

import undula
from undula.fields import sampled, tiled
from undula.fields.corrected import Corrected, CorrectedField, Patches
from undula.fields.field import Field
from undula.fields.frame import Frame
from undula.fields.orders import of_degree
from undula.fields.shape import ShapeField, shape_frame
from undula.fields.summed import Sum
from undula.fields.tiled import TiledFKAN
from undula.fields.tiling import Tiling
from undula.kernels.network import Network
from undula.nn.derivatives import by_twin
from undula.signals import Grid, from_array

Y, X = np.mgrid[:20, :24]
WAVES = np.stack([50 * np.sin(X / 3 + Y / n) + 9 * n for n in (2, 5)], -1)


def random_tiles(shape, counts, components=2, harmonics=None, widths=(5, 4)):
    """Tiles that disagree wildly, so that any flaw in blending them shows."""
    tiling, axes = Tiling(shape, counts, (1.5,) * len(shape)), len(shape)
    kinds = [
        Network(harmonics or (2,) * axes, widths, components),
        Network((1,) * axes, (9,), components),
        Network((0,) * axes, (), components),
    ]
    networks = [kinds[tile % 3] for tile in range(len(tiling))]
    weights = np.random.default_rng(0).normal(0, 0.4, sum(n.size for n in networks))
    return TiledFKAN(tiling, networks, weights.astype(np.float32))


def fitted(source, **options):
    return undula.fit(source, threads=1, **options).numpy()


def tiles():
    frame = Frame(from_array(WAVES, -1).description, np.array([10.0, -3]), np.array([2.0, 1]))
    return Field(frame, random_tiles((20, 24), (3, 3)))


def series():
    return fitted(WAVES, channel_axis=-1, psnr=45)


def placed():
    field = series()
    placement = np.array([[5, -2], [0.25, 3]])
    return Field(dataclasses.replace(field.frame, placement=placement), field.model)


def summed():
    field = series()
    assert field.kind == "series"
    return Field(field.frame, Sum(tiles().model, field.model))


def corrected():
    field, rng = tiles(), np.random.default_rng(2)
    model = Corrected(field.model, np.array([0.1, 0.3]), rng.integers(-3, 4, WAVES.shape))
    places = np.arange(0, WAVES.size, 7)
    return CorrectedField(field.frame, model, Patches(places, rng.normal(size=len(places))))


def kept():
    field = fitted(np.where((X > 15) & (Y > 12), -9999, WAVES[..., 0]))
    assert field([17, 20]) == -9999
    return field


def shape():
    grid = Grid((9, 10, 11), (1, 2, 3), (0.5, 0.25, 2))
    return ShapeField(shape_frame(grid, 1), random_tiles(grid.shape, (2, 2, 2), 1))


KINDS = {
    **{make.__name__: make for make in (tiles, series, placed, summed, corrected, kept, shape)},
    "complex": lambda: fitted(WAVES[..., 0] + 1j * WAVES[..., 1]),
    "exact": lambda: fitted((X // 3 % 2 * 200 + Y).astype(np.uint8), max_error=0, labels=False),
    "one row": lambda: fitted(WAVES[:1, :, 0]),
    "labels": lambda: fitted((X // 7 + Y // 9).astype(np.uint8), labels=True),
    "baseline": lambda: fitted(WAVES[..., 0], model="siren", epochs=5, params=900),
    "sphere": lambda: fitted(trimesh.creation.icosphere(2), resolution=16, epochs=20),
}


@pytest.fixture(scope="module", params=KINDS)
def field(request):
    return KINDS[request.param]()


def scattered(field, count=60):
    """Some lie outside the span. Also gives the step between samples."""
    sizes = np.array(field.description.shape)
    origin, step = (
        (0, np.ones(len(sizes))) if field.frame.placement is None else field.frame.placement
    )
    return origin + step * np.random.default_rng(1).uniform(
        -1.5, sizes + 0.5, (count, len(sizes))
    ), step


def assert_close(found, expected, tolerance):
    scale = np.abs(np.asarray(expected)).max()
    np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance * scale + 1e-12)


def test_derivatives_are_the_limits_of_differences(field):
    points, step = scattered(field)
    for function, derivative in ((field, field.gradient), (field.gradient, field.hessian)):
        differences = [
            (function(points + move) - function(points - move)) / (2 * move.sum())
            for move in np.diag(1e-6 * step)
        ]
        assert_close(derivative(points), np.stack(differences, -1), 1e-5)


def test_both_faces_and_autograd_agree(field):
    module, points = undula.Field(field), scattered(field, 5)[0]
    tensor, channels = torch.tensor(points), field.description.channels

    def flat(function):
        def summed(at):
            values = function(at).sum(0)
            return torch.view_as_real(values) if values.is_complex() else values

        found = torch.autograd.functional.jacobian(summed, tensor).movedim(-2, 0)
        return torch.complex(*found.unbind(-2)) if field.dtype.kind == "c" else found

    assert field.hessian(points).shape == (5, channels, *points.shape[1:] * 2)
    assert_close(flat(module), field.gradient(points), 1e-9)
    assert_close(flat(module.gradient), field.hessian(points), 1e-9)
    assert_close(module.hessian(tensor).detach(), field.hessian(points), 1e-9)


@pytest.mark.parametrize("batch", [(), (0,), (3, 0), (2, 3)])
def test_points_may_have_any_batch_shape(field, batch):
    axes, channels = len(field.description.shape), field.description.channels
    for face in (field, undula.Field(field)):
        for degree, query in enumerate((face, face.gradient, face.hessian)):
            assert query(np.ones((*batch, axes))).shape == (*batch, channels, *[axes] * degree)


def test_points_are_left_alone_and_nan_spoils_no_other(field):
    points = scattered(field, 9)[0]
    expected = field.gradient(points)
    points[4], points[5, 0] = np.nan, np.inf
    points.flags.writeable = False
    found = field.gradient(points)
    np.testing.assert_array_equal(np.delete(found, [4, 5], 0), np.delete(expected, [4, 5], 0))
    assert np.isnan(field(points)[4]).all()
    assert not found[5, :, 0].any()


@pytest.mark.parametrize("query", ["forward", "gradient", "hessian"])
@pytest.mark.parametrize("kind", ["tiles", "placed", "summed", "corrected", "shape", "complex"])
def test_losses_on_any_derivative_reach_the_weights(kind, query):
    module = undula.Field(KINDS[kind]())
    points = torch.tensor(scattered(module)[0])

    def loss():
        return getattr(module, query)(points).abs().square().sum()

    (found,) = torch.autograd.grad(loss(), module.weights)
    start, losses = module.weights.detach().clone(), []
    ends = [start + sign * 1e-3 * found / found.norm() for sign in (1, -1)]
    for end in ends:
        module.weights.data.copy_(end)  # This leaves the tensor's version as it was.
        losses.append(loss().item())
    assert losses[0] - losses[1] == pytest.approx(float(found @ (ends[0] - ends[1])), rel=2e-3)


@given(st.lists(st.tuples(st.integers(1, 3), st.integers(0, 5)), min_size=1, max_size=4), st.data())
def test_the_kernel_matches_its_twin(axes, data):
    counts, harmonics = zip(*axes, strict=True)
    assume(np.prod(counts) <= 12)
    widths = tuple(data.draw(st.lists(st.integers(1, 9), min_size=1, max_size=3)))
    sizes = tuple(4 * count + 1 for count in counts)
    model = random_tiles(sizes, counts, data.draw(st.integers(1, 5)), harmonics, widths)
    indices = np.random.default_rng(0).uniform(0, sizes, (11, len(sizes))) - 0.5
    orders = of_degree(len(sizes), 2, 0, 1)
    expected = by_twin(model, torch.tensor(model.weights).double(), torch.tensor(indices), orders)
    assert_close(model.derivatives(indices, orders), expected.detach(), 1e-12)


def test_tiles_have_third_derivatives_and_second_ones_by_their_weights():
    module = undula.Field(tiles())
    points = torch.tensor(scattered(module, 4)[0], requires_grad=True)
    assert torch.autograd.gradcheck(module.hessian, points, fast_mode=True)

    def curvature(module):
        (first,) = torch.autograd.grad(
            module(points).square().sum(), module.weights, create_graph=True
        )
        return torch.cat(
            [x.flatten() for x in torch.autograd.grad(first.sum(), [module.weights, points])]
        )

    assert_close(curvature(module), curvature(module.double()), 1e-5)


def test_a_gradient_by_the_points_alone_computes_none_by_the_weights(monkeypatch):
    module = undula.Field(series())
    monkeypatch.delattr(sampled.SampledModel, "weight_gradient")
    points = torch.tensor(scattered(module)[0], requires_grad=True)
    (found,) = torch.autograd.grad(module(points).sum(), points)
    assert_close(found, module.numpy().gradient(points.detach()).sum(1), 1e-9)


def test_a_series_works_with_torch_func():
    field = series()
    module, point = undula.Field(field), torch.tensor([3.3, 7.9], dtype=torch.float64)
    found = torch.func.grad(lambda at: module(at)[0])(point)
    assert_close(found.detach(), field.gradient(point)[0], 1e-9)


@pytest.mark.parametrize("kind", ["tiles", "series"])
def test_threads_and_pages_do_not_change_the_result(kind, monkeypatch):
    field = KINDS[kind]()
    points = scattered(field, 500)[0]
    expected = field.hessian(points)
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    for module, name in (
        (tiled, "SHARE"),
        *((sampled, n) for n in ("SHARE", "HELD_VALUES", "PAGE_VALUES")),
    ):
        monkeypatch.setattr(module, name, 70)
    assert_close(KINDS[kind]().hessian(points), expected, 1e-12)


def test_a_smooth_signal_has_its_own_derivatives():
    y, x = np.mgrid[:48, :48]
    field = fitted(np.sin(x / 4) * np.cos(y / 6), psnr=110)
    y, x = (points := np.random.default_rng(0).uniform(6, 41, (99, 2))).T
    slopes = np.stack([-np.sin(x / 4) * np.sin(y / 6) / 6, np.cos(x / 4) * np.cos(y / 6) / 4], 1)
    assert_close(field.gradient(points)[:, 0], slopes, 1e-3)
    laplacian = np.trace(field.hessian(points)[:, 0], axis1=1, axis2=2)
    assert_close(laplacian, -(1 / 16 + 1 / 36) * np.sin(x / 4) * np.cos(y / 6), 5e-3)
