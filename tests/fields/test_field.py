"""A field as a function, and its rendering."""

import tracemalloc

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import undula
from undula.fields.field import Field
from undula.fields.frame import Frame
from undula.fields.tiled import TiledFKAN
from undula.fields.tiling import Tiling
from undula.kernels.network import Network
from undula.signals import from_array, windows


def random_field(shape, counts, overlap=1.5):
    """Tiles that disagree wildly, so that any flaw in blending them shows."""
    tiling = Tiling(shape, counts, (overlap,) * len(shape))
    kinds = Network((2,) * len(shape), (5, 4), 2), Network((0,) * len(shape), (), 2)
    networks = [kinds[i % 3 == 2] for i in range(len(tiling))]
    weights = np.random.default_rng(0).normal(0, 0.4, sum(n.size for n in networks))
    description = from_array(np.zeros((*shape, 2)), -1).description
    frame = Frame(description, np.array([10.0, -3]), np.array([2.0, 1]))
    return undula.Field(Field(frame, TiledFKAN(tiling, networks, weights.astype(np.float32))))


def lattice(*lines):
    return torch.tensor(np.stack(np.meshgrid(*lines, indexing="ij"), -1))


@given(st.integers(1, 200), st.integers(1, 9), st.integers(1, 8))
def test_fades_sum_to_one(size, count, halves):
    count = min(count, size)
    tiling = Tiling((size,), (count,), (min(halves, size // count) / 2,))
    positions = np.linspace(-0.5, size - 0.5, 999)
    np.testing.assert_allclose(sum(span.fade(positions) for span in tiling.spans[0]), 1)


@given(st.lists(st.tuples(st.integers(1, 3), st.integers(3, 7)), min_size=1, max_size=4), st.data())
def test_rendering_is_the_function_at_pixel_centres(axes, data):
    shape = tuple(count * side + 1 for count, side in axes)
    field = random_field(shape, tuple(count for count, _ in axes))
    size = [data.draw(st.integers(n, n + 4)) for n in shape]
    lines = [(np.arange(m) + 0.5) * n / m - 0.5 for m, n in zip(size, shape, strict=True)]
    np.testing.assert_allclose(field.render(shape=size), field(lattice(*lines)).detach(), atol=1e-4)


def test_values_and_two_derivatives_are_continuous_across_borders():
    field = random_field((24, 24), (3, 3))

    def jet(points):
        points = points.clone().requires_grad_()
        values = field(points)[:, :1]
        (first,) = torch.autograd.grad(values.sum(), points, create_graph=True)
        second = [torch.autograd.grad(d.sum(), points, retain_graph=True)[0] for d in first.T]
        return torch.cat([values, first, *second], 1).detach()

    ends = [6.0, 7.5, 9.0, 14.0, 15.5, 17.0]
    points = lattice(ends, [3.3, *ends]).reshape(-1, 2)
    assert jet(points)[:, 3:].abs().max() > 1
    torch.testing.assert_close(jet(points - 1e-7), jet(points + 1e-7), atol=1e-4, rtol=0)


def test_derivatives_match_finite_differences_and_reach_the_weights():
    field = random_field((24, 24), (3, 3))
    points = torch.tensor(np.random.default_rng(1).uniform(0, 23, (12, 2)), requires_grad=True)
    assert torch.autograd.gradcheck(field, points)
    assert torch.autograd.gradgradcheck(field, points, fast_mode=True)
    weights = field.weights.detach().double().requires_grad_()
    assert torch.autograd.gradcheck(
        lambda w: torch.func.functional_call(field, {"weights": w}, points.detach()),
        weights,
        fast_mode=True,
    )


def test_points_outside_take_the_edge():
    field = random_field((24, 24), (3, 3))
    outside = field(torch.tensor([[-9.0, 5], [30, torch.inf]]))
    torch.testing.assert_close(outside, field(torch.tensor([[-0.5, 5], [23.5, 23.5]])))


def test_points_may_have_any_batch_shape_and_type():
    field = random_field((24, 24), (3, 3))
    assert field(torch.zeros(0, 2)).shape == (0, 2)
    assert field(np.zeros((4, 5, 2), int)).shape == (4, 5, 2)
    assert field([3, 4]).dtype == torch.float32
    assert field(torch.tensor([[torch.nan, 1]])).isnan().all()
    with pytest.raises(undula.UndulaError, match=r"\(\.\.\., 2\)"):
        field(torch.zeros(5, 3))


@pytest.mark.parametrize("scale", [0.5, 1, 3])
def test_regions_and_blocks_are_parts_of_the_whole(scale, monkeypatch):
    field = random_field((40, 60), (3, 4))
    whole = field.render(scale)
    cut = slice(int(10 * scale), int(30 * scale)), slice(int(4 * scale), None)
    part = field.render(scale, region=[(10, 30), slice(4, None)])
    np.testing.assert_allclose(part, whole[cut], atol=1e-5)
    monkeypatch.setattr(windows, "BLOCK_VALUES", 200)
    np.testing.assert_allclose(field.render(scale), whole, atol=1e-5)


def test_rendering_needs_little_memory_beyond_its_result(monkeypatch):
    monkeypatch.setattr(windows, "BLOCK_VALUES", 2**16)
    field = random_field((40, 60), (3, 4))
    field.render()
    tracemalloc.start()
    result = field.render(scale=30)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.2 * result.nbytes


@pytest.mark.parametrize("series", [None, False])
def test_scaling_down_removes_what_would_alias(series):
    y, x = np.mgrid[:64, :120]
    slow = np.cos(x * 2 * np.pi / 120 + np.pi / 120)
    field = undula.fit(slow + np.sin(1.7 * x + 0.2 * y), psnr=45, series=series)
    expected = slow.reshape(16, 4, 30, 4).mean((1, 3))
    assert np.abs(field.render(0.25) - expected)[:, 2:-2].max() < 0.03
    assert abs(field.render(shape=(1, 1)).item()) < 0.3


@pytest.mark.parametrize(
    "view",
    [
        {"scale": 0},
        {"scale": float("nan")},
        {"scale": 1e6},
        {"shape": (5,)},
        {"shape": (5, 0)},
        {"scale": 2, "shape": (5, 5)},
        {"resolution": -1},
        {"region": [(0, 5)]},
        {"region": [(5, 5), (0, 5)]},
        {"region": [(0, 25), (0, 5)]},
    ],
)
def test_senseless_views_are_refused(view):
    with pytest.raises(undula.UndulaError):
        random_field((24, 24), (3, 3)).render(**view)
