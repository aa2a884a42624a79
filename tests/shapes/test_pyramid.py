"""A shape's default model."""

import numpy as np
import pytest
import torch
import trimesh
from hypothesis import given, settings
from hypothesis import strategies as st

import undula
from undula.fields.bricks import Bricks
from undula.fields.orders import of_degree
from undula.fields.pyramid import TermCoder, to_nodes
from undula.fitting.shapes import terms


def random_bricks(rng, counts, scale):
    bricks = Bricks.filled(rng.random(counts) < 0.7, 4)
    bricks.values[2:] = np.rint(rng.uniform(-scale, scale, bricks.values[2:].shape) * 4096) / 4096
    return bricks


def test_subdividing_keeps_the_function():
    rng = np.random.default_rng(0)
    coarse = Bricks.filled(np.ones((2, 2, 2), bool), 4)
    coarse.values[2:] = rng.uniform(-1.9, 1.9, (8, 8, 8, 8))
    cells, fine = rng.uniform(-0.5, 23.5, (2000, 3)), coarse.subdivided((4, 4, 4))
    assert fine.at(to_nodes(cells, 0)) == pytest.approx(2 * coarse.at(to_nodes(cells, 1)), abs=2e-4)


def test_the_splines_derivatives_are_those_of_its_values():
    rng = np.random.default_rng(0)
    bricks, points = random_bricks(rng, (2, 3, 2), 4), rng.uniform(-1, 17, (500, 3))
    for axis, move in enumerate(1e-6 * np.eye(3)):
        slopes = bricks.at(points + move, of_degree(3, 0, 1)) - bricks.at(
            points - move, of_degree(3, 0, 1)
        )
        deeper = tuple(
            tuple(np.add(order, np.eye(3, dtype=int)[axis])) for order in of_degree(3, 0, 1)
        )
        assert bricks.at(points, deeper) == pytest.approx(slopes / 2e-6, abs=1e-6)


@settings(max_examples=20, deadline=None)
@given(st.integers(0, 2**32), st.floats(0, 1), st.sampled_from([1, 5, 30_000]))
def test_any_terms_decode_to_themselves(seed, share, largest):
    rng, writer, reader = np.random.default_rng(seed), TermCoder(), TermCoder()
    for counts in ((1, 1, 1), (2, 1, 3)):
        guess, numbers = random_bricks(rng, counts, 2), Bricks.filled(rng.random(counts) < 0.7)
        own = numbers.values[2:]
        own[:] = rng.integers(-largest, largest + 1, own.shape) * (rng.random(own.shape) < share)
        back = reader.decode(guess, writer.encode(guess, numbers)[0])
        assert np.array_equal(back.values[back.rows], numbers.values[numbers.rows])


def test_the_default_is_far_smaller_than_networks(ball, ball_field, tmp_path):
    ball_field.save(tmp_path / "a.und")
    undula.fit(ball, resolution=48, series=False).save(tmp_path / "b.und")
    assert undula.open(tmp_path / "b.und").model.kind == "tiled"
    assert (tmp_path / "a.und").stat().st_size < (tmp_path / "b.und").stat().st_size
    assert np.array_equal(undula.open(tmp_path / "a.und").model.weights, ball_field.model.weights)


def test_slabs_and_threads_leave_no_seams_and_change_no_bytes(ball, ball_field, monkeypatch):
    monkeypatch.setattr(terms, "SLAB", 1000)
    one, three = (undula.fit(ball, resolution=48, threads=threads) for threads in (1, 3))
    assert one.model.streams == three.model.streams
    radii = np.linalg.norm(one.mesh().vertices - [5, -3, 1], axis=1)
    assert radii == pytest.approx(2, abs=0.012)


def test_the_goal_holds_between_the_cells(box):
    field = undula.fit(box, resolution=48, iou=0.99).numpy()
    points = np.random.default_rng(0).uniform(-1.1, 1.1, (300_000, 3)) * [1.5, 1, 0.5]
    true, found = (abs(points) < [1.5, 1, 0.5]).all(1), field(points)[:, 0] > 0.5
    assert (true & found).sum() / (true | found).sum() > 0.988


@pytest.mark.parametrize("shape", [(3, 2, 5), (20, 17, 9)])
def test_even_noise_can_be_exact(shape):
    noise = np.random.default_rng(0).random(shape) < 0.5
    assert np.array_equal(undula.fit(noise, iou=1).render(), noise)


def test_a_size_bounds_a_goal(ball, tmp_path):
    field = undula.fit(trimesh.creation.torus(1, 0.3), resolution=48, iou=0.9999, size=2000)
    field.save(tmp_path / "a.und")
    assert 1700 < (tmp_path / "a.und").stat().st_size <= 2000
    assert field.report["reached"] is False


def test_trained_weights_move_the_surface_and_are_saved(ball_field, tmp_path):
    ball_field.save(path := tmp_path / "ball.und")
    field, normals = undula.load(path), torch.randn(5000, 3, generator=torch.manual_seed(0))
    points = torch.tensor([5.0, -3, 1]) + 2.05 * torch.nn.functional.normalize(normals)
    before, optimiser = field.distance(points).mean(), torch.optim.Adam(field.parameters(), 0.05)
    for _ in range(20):
        optimiser.zero_grad()
        (field(points) - 0.5).square().mean().backward()
        optimiser.step()
    assert abs(field.distance(points).mean()) < before / 3
    field.save(path)
    assert torch.equal(undula.load(path)(points), field(points))
