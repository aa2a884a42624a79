"""A series as a function of its points and of its coefficients."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import undula
from undula.fields.series.chunks import blocks_of
from undula.fields.series.layout import Layout
from undula.fields.series.transform import transform

KINDS = "line", "smooth", "sharp", "colours", "volume", "five axes", "corrected", "samples", "sum"


@pytest.fixture(scope="module", params=KINDS)
def field(request, texture, discs):
    """In float64 and in several chunks."""
    array, options = {
        "line": (texture((9000, 1), 5), {}),
        "smooth": (texture((70, 61, 1)), {}),
        "sharp": (discs((130, 70))[..., None], {"psnr": 45}),
        "colours": (texture((40, 45, 3)), {"psnr": 50}),
        "volume": (texture((21, 1, 22, 13, 1)), {}),
        "five axes": (texture((5, 3, 6, 2, 7, 1), 1), {}),
        "corrected": (texture((70, 61, 2), 1), {"max_error": 0.01}),
        "samples": (texture((12, 13, 1), 0), {"max_error": 0}),
        "sum": (texture((40, 45, 1), 1), {"epochs": 2}),
    }[request.param]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("undula.fields.series.layout.CHUNK_VALUES", 2000)
        fitted = undula.fit(array, channel_axis=-1, threads=1, **options)
    assert fitted.kind == (request.param if request.param in ("samples", "sum") else "series")
    assert request.param != "sharp" or fitted.model.basis.layout.sharp
    assert request.param != "corrected" or fitted.model.corrections
    return fitted


def somewhere(field, count):
    shape = np.array(field.description.shape)
    return torch.tensor(np.random.default_rng(0).uniform(-0.49, shape - 0.51, (count, len(shape))))


def lattice(shape):
    return np.moveaxis(np.indices(shape), 0, -1).astype(float)


def rounding(field):
    """Networks are rendered in float32."""
    return 1e-5 if field.kind == "sum" else 1e-12


def test_it_passes_through_the_rendered_samples(field):
    points, rendered = lattice(field.description.shape), field.render()
    np.testing.assert_allclose(field.numpy()(points), rendered, atol=rounding(field), rtol=0)
    np.testing.assert_allclose(field(points).detach(), rendered, atol=rounding(field), rtol=0)


def test_an_enlargement_is_the_function_at_its_pixel_centres(field):
    shape = np.array(field.description.shape)
    points = (lattice(larger := shape * 3 // 2 + 1) + 0.5) * shape / larger - 0.5
    rendered = field.render(shape=larger.tolist())
    np.testing.assert_allclose(field.numpy()(points), rendered, atol=10 * rounding(field), rtol=0)


def test_values_and_two_derivatives_are_continuous_at_the_samples(field):
    def jet(points):
        values = field(points.requires_grad_())[:, :1]
        (first,) = torch.autograd.grad(values.sum(), points, create_graph=True)
        second = [torch.autograd.grad(d.sum(), points, retain_graph=True)[0] for d in first.T]
        return torch.cat([values, first, *second], 1).detach()

    points = somewhere(field, 300).round()
    torch.testing.assert_close(jet(points - 1e-8), jet(points + 1e-8), atol=1e-5, rtol=0)


def test_derivatives_by_the_points_match_finite_differences(field):
    points = somewhere(field, 3).requires_grad_()
    assert torch.autograd.gradcheck(field, points)
    assert torch.autograd.gradgradcheck(field, points)


@pytest.mark.parametrize("of_slopes", [False, True])
def test_gradients_by_the_coefficients_match_finite_differences(field, of_slopes):
    def loss(weights):
        values = torch.func.functional_call(field, {"weights": weights}, points)
        if of_slopes:
            (values,) = torch.autograd.grad(values.sum(), points, create_graph=True)
        return (values * torch.linspace(-1, 2, values.numel()).view_as(values)).sum()

    points = somewhere(field, 500).requires_grad_()
    weights = field.weights.detach().double().requires_grad_()
    (gradient,) = torch.autograd.grad(loss(weights), weights)
    for seed in range(2):
        move = 1e-3 * torch.randn(len(weights), generator=torch.manual_seed(seed))
        change = (loss(weights + move) - loss(weights - move)).item() / 2
        assert (gradient @ move.double()).item() == pytest.approx(change, rel=5e-3, abs=1e-5)


def test_it_can_be_trained_further_saved_and_loaded(field, tmp_path):
    field, points = copy.deepcopy(field), somewhere(field, 2000)
    wanted, losses = 1.1 * field(points).detach(), []
    optimiser = torch.optim.Adam(field.parameters(), 1e-3)
    for _ in range(6):
        optimiser.zero_grad()
        losses.append((field(points) - wanted).square().mean())
        losses[-1].backward()
        optimiser.step()
    assert losses[-1] < losses[0]
    field.save(tmp_path / "a.und")
    loaded = undula.load(tmp_path / "a.und")
    assert loaded.report["modified"]
    torch.testing.assert_close(loaded.weights, field.weights)
    torch.testing.assert_close(loaded(points), field(points), atol=1e-6, rtol=0)
    np.testing.assert_allclose(loaded.render(), field.render(), atol=1e-6)


def test_a_pickle_and_threads_give_the_same_values(field):
    points, fitted = somewhere(field, 200).numpy(), field.numpy()
    expected, fresh = fitted(points), pickle.loads(pickle.dumps(fitted))
    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_array_equal(list(pool.map(fresh, [points] * 8)), [expected] * 8)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(field)).render(), fitted.render())


def test_points_outside_take_the_edge_and_nan_stays_nan(field):
    fitted, shape = field.numpy(), np.array(field.description.shape)
    outside = fitted([-np.inf * shape, 1e300 * shape])
    np.testing.assert_array_equal(outside, fitted([0 * shape - 0.5, shape - 0.5]))
    assert np.isnan(fitted(np.nan * shape)).all()
    assert fitted(np.empty((0, len(shape)))).shape == (0, field.description.channels)


@given(data=st.data())
def test_a_region_is_part_of_the_whole(field, data):
    fitted, shape = field.numpy(), field.description.shape
    starts = [data.draw(st.integers(0, size - 1)) for size in shape]
    region = [(a, data.draw(st.integers(a + 1, n))) for a, n in zip(starts, shape, strict=True)]
    whole = fitted.render()[*(slice(*ends) for ends in region)]
    np.testing.assert_allclose(
        fitted.render(region=region), whole, rtol=0, atol=1e-5 * (field.kind == "sum")
    )


@given(
    st.lists(
        st.tuples(st.integers(1, 20), st.integers(1, 12), st.integers(0, 4)), min_size=1, max_size=4
    )
)
def test_the_smooth_transform_is_undone_by_synthesis(axes):
    layout = Layout.of(*zip(*axes, strict=True))
    blocks = blocks_of(layout, 0, np.zeros((0, 0), np.uint8))
    values = np.random.default_rng(0).normal(size=(2, *layout.extent(0)))
    coefficients = transform(values.copy(), layout, 0, blocks, "analysis")
    assert np.linalg.norm(coefficients) == pytest.approx(np.linalg.norm(values), rel=1e-5)
    found = transform(coefficients, layout, 0, blocks, "synthesis")
    np.testing.assert_allclose(found, values, atol=1e-5)
