"""Distances and normals of solids for which they are known."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import trimesh

import undula

CENTRE = np.array([5.0, -3, 1])


def directions(count):
    found = np.random.default_rng(0).normal(size=(count, 3))
    return found / np.linalg.norm(found, axis=1, keepdims=True)


def box_distance(points):
    beyond = np.abs(points) - [1.5, 1, 0.5]
    return np.linalg.norm(beyond.clip(0), axis=-1) + beyond.max(-1).clip(None, 0)


@pytest.mark.parametrize("radius", [0.8, 1.7, 1.98, 2, 2.05, 2.3, 3, 6, 20, 100, 1e6])
def test_a_balls_distance_and_normal_hold_at_any_radius(ball_field, radius):
    field, ways = ball_field.numpy(), directions(2000)
    points = CENTRE + radius * ways
    slack = 0.01 + min(0.015 * abs(radius - 2), 0.25)  # A cell is 0.09.
    assert field.distance(points) == pytest.approx(radius - 2, abs=slack)
    assert np.vecdot(field.normal(points), ways).min() > 0.99
    lengths = np.linalg.norm(field.distance_and_gradient(points)[:, 1:], axis=1)
    assert lengths == pytest.approx(1, abs=0.08)


@pytest.mark.parametrize("options", [{}, {"series": False, "epochs": 30}])
def test_a_boxs_distance_is_within_half_a_cell_near_it(box, options):
    field = undula.fit(box, resolution=64, **options).numpy()
    points = np.random.default_rng(0).uniform(-3, 3, (100_000, 3))
    true, cell = box_distance(points), field.grid.step[0]
    errors = np.abs(field.distance(points) - true)
    assert np.quantile(errors[abs(true) < 4 * cell], 0.99) < cell / 2
    assert errors.max() < 0.02 * 3 + cell / 2
    clear = abs(true) > cell / 2
    assert np.array_equal(field.distance(points)[clear] < 0, field(points)[clear, 0] > 0.5)


def test_the_gradient_is_that_of_the_distance(ball_field):
    field, radii = ball_field.numpy(), np.geomspace(0.5, 200, 3000)[:, None]
    points, moves = CENTRE + radii * directions(3000), 1e-6 * np.eye(3)
    differences = field.distance(points[:, None] + moves) - field.distance(points[:, None] - moves)
    assert field.distance_and_gradient(points)[:, 1:] == pytest.approx(differences / 2e-6, abs=1e-4)


def test_the_distance_is_the_same_alone_in_a_crowd_and_with_its_gradient(ball_field):
    field, radii = ball_field.numpy(), np.geomspace(0.1, 1e4, 20_000)[:, None]
    points = CENTRE + radii * directions(20_000)
    found = field.distance(points)
    assert np.array_equal(found, field.distance_and_gradient(points)[:, 0])
    assert np.array_equal(found[::500], [field.distance(point) for point in points[::500]])


def test_the_distance_has_no_step_between_bricks_or_levels(ball_field):
    radii = np.linspace(0.5, 12, 4000)
    found = ball_field.numpy().distance(CENTRE + radii[:, None] * directions(30)[:, None])
    assert np.diff(found) / np.diff(radii) == pytest.approx(1, abs=0.1)


def test_autograd_gives_the_normal_and_the_curvature(ball_field):
    ways = torch.tensor(directions(200))
    points = (torch.tensor(CENTRE) + 3 * ways).requires_grad_()
    (slopes,) = torch.autograd.grad(ball_field.distance(points).sum(), points, create_graph=True)
    assert torch.cosine_similarity(slopes, ways).min() > 0.99
    assert torch.allclose(ball_field.normal(points), torch.nn.functional.normalize(slopes))
    rows = [torch.autograd.grad(each.sum(), points, retain_graph=True)[0] for each in slopes.T]
    laplacian = sum(row[:, axis] for axis, row in enumerate(rows))
    assert laplacian.mean().item() == pytest.approx(2 / 3, rel=0.1)
    assert ball_field.distance(points.float()).dtype == torch.float32


def test_points_may_have_any_layout_or_be_unknown(ball_field):
    field = ball_field.numpy()
    assert field.distance([5, -3, 4]) == pytest.approx(1, abs=0.02)
    assert field.distance(np.zeros((2, 0, 3))).shape == (2, 0)
    assert field.normal(np.zeros((3, 4, 2)).T).shape == (2, 4, 3)
    found = field.distance([[np.nan, 0, 0], [5, -3, 4], [np.inf, 0, 0]])
    assert found == pytest.approx([np.nan, 1, np.inf], abs=0.02, nan_ok=True)
    with pytest.raises(undula.UndulaError, match=r"\(\.\.\., 3\)"):
        field.distance([1, 2])


def test_a_sheet_is_inside_at_its_middle():
    sheet = trimesh.Trimesh(
        [(0, 0, 0), (1, 0, 0.3), (1, 1, 0.5), (0, 1, 0.2)], [(0, 1, 2), (0, 2, 3)]
    )
    field, middle = undula.fit(sheet, resolution=32).numpy(), np.array([0.5, 0.5, 0.25])
    heights = np.array([-0.3, 0, 0.3])
    found = field.distance(middle + np.outer(heights, sheet.face_normals[0]))
    assert found[1] < 0
    assert found == pytest.approx(abs(heights), abs=field.grid.step[0])


def test_a_solid_that_fills_its_box_ends_at_the_walls():
    field = undula.fit(np.ones((16, 12, 10), bool), iou=0.999).numpy()
    assert field.distance([[8, 6, 7.5], [-4.5, 6, 5]]) == pytest.approx([-2, 4], abs=0.2)


@pytest.mark.parametrize("name", ["shape-v1", "packed-shape-v1"])
def test_a_shape_of_the_first_release_has_distances(name):
    field = undula.open(Path(__file__).parents[1] / "storage" / "golden" / f"{name}.und")
    mesh, cell = trimesh.Trimesh(*field.mesh()), field.grid.step[0]
    assert np.quantile(abs(field.distance(mesh.vertices)), 0.99) < cell / 2
    far = mesh.centroid + 2 * mesh.extents.max() * directions(50)
    nearest = np.linalg.norm(far[:, None] - mesh.vertices, axis=2).min(1)
    assert field.distance(far) == pytest.approx(nearest, abs=cell)


def test_sample_adds_the_distance_and_its_gradient(cli, ball_field, tmp_path):
    ball_field.save(saved := tmp_path / "ball.und")
    (points := tmp_path / "points.csv").write_text("x,y,z\n5,-3,2\n9,-3,1\n")
    cli("sample", saved, points, "-o", output := tmp_path / "out.csv", "--gradient")
    table = pd.read_csv(output)
    assert table["occupancy"].to_numpy() == pytest.approx([1, 0], abs=0.01)
    assert table["distance"].to_numpy() == pytest.approx([-1, 2], abs=0.04)
    assert table["d(distance)/d(x)"].to_numpy() == pytest.approx([0, 1], abs=0.05)


def test_only_a_shape_has_a_distance(ball_grid):
    with pytest.raises(undula.UndulaError, match="Only a shape"):
        undula.fit(ball_grid).distance([0, 0, 0])
