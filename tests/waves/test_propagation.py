import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from undula.waves.nn.propagation import EPSILON, Finola, Matrices, propagate, start_cells


def walk(z, matrix_forward, matrix_backward, distance):
    for _ in range(abs(distance)):
        normalised = (z - z.mean()) / np.sqrt(z.var() + EPSILON)
        z = z + (matrix_forward if distance > 0 else matrix_backward) @ normalised
    return z


def cell_by_cell(initial_conditions, matrices, starts, shape):
    """Equation 2 as written: walk from each start to each cell, along x first and along y first."""
    right, left, down, up = matrices
    total = np.zeros((*shape, initial_conditions.shape[-1]))
    for q, (row, column) in zip(initial_conditions, starts, strict=True):
        for y, x in np.ndindex(shape):
            row_first = walk(walk(q, right, left, x - column), down, up, y - row)
            column_first = walk(walk(q, down, up, y - row), right, left, x - column)
            total[y, x] += (row_first + column_first) / 2
    return total


@st.composite
def layouts(draw):
    shape = draw(st.tuples(st.integers(1, 6), st.integers(1, 6)))
    cell = st.tuples(st.integers(0, shape[0] - 1), st.integers(0, shape[1] - 1))
    return shape, draw(st.lists(cell, min_size=1, max_size=4))


@settings(max_examples=40, deadline=None, derandomize=True)
@given(layouts(), st.integers(3, 7), st.integers(0, 1000))
def test_propagation_matches_a_cell_by_cell_loop(layout, channels, seed):
    shape, starts = layout
    random = np.random.default_rng(seed)
    matrices = 0.3 * random.normal(size=(4, channels, channels))
    batch = random.normal(size=(2, len(starts), channels))

    maps = propagate(torch.tensor(batch), Matrices(*torch.tensor(matrices)), starts, shape)

    expected = [cell_by_cell(item, matrices, starts, shape) for item in batch]
    np.testing.assert_allclose(maps, expected, rtol=0, atol=1e-11)


def test_gradients_match_finite_differences():
    torch.manual_seed(0)
    initial_conditions = torch.randn(1, 2, 4, dtype=torch.float64, requires_grad=True)
    matrices = (0.3 * torch.randn(4, 4, 4, dtype=torch.float64)).requires_grad_()
    assert torch.autograd.gradcheck(
        lambda q, m: propagate(q, Matrices(*m), [(0, 2), (2, 1)], (3, 4)),
        (initial_conditions, matrices),
        fast_mode=True,
    )


def test_a_constant_vector_stays_where_it_is():
    maps = Finola(4, 1, (5, 3))(torch.full((1, 1, 4), 2.0))
    assert torch.equal(maps, torch.full((1, 5, 3, 4), 2.0))


def test_propagation_stays_in_full_precision_under_autocast():
    waves, initial_conditions = Finola(8, 2, (6, 6)), torch.randn(3, 2, 8)
    with torch.autocast("cpu", torch.bfloat16):
        mixed = waves(initial_conditions)
    assert torch.equal(mixed, waves(initial_conditions))


@pytest.mark.parametrize(
    ("layout", "near", "far"),
    [
        ("centre", 32, 32),
        ("inner", 24, 40),
        ("scattered", 16, 48),
        ("outer", 8, 56),
        ("corners", 0, 63),
    ],
)
def test_starts_are_those_of_table_12(layout, near, far):
    assert start_cells(4, (64, 64), layout) == [(near, near), (near, far), (far, near), (far, far)]


@pytest.mark.parametrize("paths", range(1, 17))
def test_scattered_starts_are_distinct_and_balanced(paths):
    starts = start_cells(paths, (64, 48), "scattered")
    assert len(set(starts)) == paths
    np.testing.assert_allclose(np.mean(starts, axis=0), (32, 24), atol=6)
