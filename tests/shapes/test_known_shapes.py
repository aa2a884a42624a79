"""From a mesh to a field and back, for solids whose volume, normals and topology are known."""

import numpy as np
import pytest
import torch
import trimesh

import undula
from undula.fields.grids import View


def closed(mesh):
    mesh = mesh if isinstance(mesh, trimesh.Trimesh) else trimesh.Trimesh(*mesh)
    assert mesh.is_watertight
    assert mesh.is_winding_consistent
    return mesh


def volume(mesh):
    return mesh.copy().apply_translation(-mesh.bounds[0]).volume


@pytest.mark.parametrize("resolution", [12, 48, 100])
def test_a_sphere_comes_back_at_any_resolution(ball_field, resolution):
    mesh = closed(ball_field.mesh(resolution))
    radii = mesh.vertices - [5, -3, 1]
    assert mesh.euler_number == 2
    assert np.abs(np.linalg.norm(radii, axis=1) - 2).max() < 0.012  # An eighth of a cell.
    assert mesh.volume == pytest.approx(32 / 3 * np.pi, rel=0.03 if resolution < 20 else 0.005)
    cosines = (mesh.vertex_normals * radii / 2).sum(1)
    assert cosines.min() > 0.9
    assert cosines.mean() > 0.998


def test_occupancy_is_in_the_meshs_units_and_its_gradient_is_the_normal(ball_field):
    normals = torch.nn.functional.normalize(torch.randn(500, 3, generator=torch.manual_seed(0)))
    centre = torch.tensor([5.0, -3, 1])
    assert ball_field(centre + 1.97 * normals).min() > 0.5
    assert ball_field(centre + 2.03 * normals).max() < 0.5
    assert ball_field(centre + 4 * normals).max() == 0
    assert ball_field(centre).shape == (1,)
    points = (centre + 2 * normals).requires_grad_()
    (gradient,) = torch.autograd.grad(ball_field(points).sum(), points)
    assert torch.cosine_similarity(-gradient, normals).min() > 0.99


def test_the_grid_is_the_field_at_the_cells_centres(ball_field):
    centres = np.stack(np.meshgrid(*map(ball_field.grid.positions, range(3)), indexing="ij"), -1)
    occupancy, grid = ball_field(centres)[..., 0].detach().numpy(), ball_field.render()
    assert grid.dtype == bool
    assert np.array_equal(
        grid[abs(occupancy - 0.5) > 1e-4], occupancy[abs(occupancy - 0.5) > 1e-4] > 0.5
    )
    assert ball_field.render(scale=2).mean() == pytest.approx(grid.mean(), rel=0.01)


def test_a_torus_keeps_its_hole():
    torus = trimesh.creation.torus(1, 0.3, 64, 32)
    mesh = closed(undula.fit(torus, resolution=64).mesh())
    assert (mesh.euler_number, mesh.body_count) == (0, 1)
    assert mesh.volume == pytest.approx(torus.volume, rel=0.01)


@pytest.fixture(scope="module")
def far_field(box):
    return undula.fit(box.copy().apply_translation([4e6, -5e6, 300]), resolution=40)


@pytest.mark.parametrize("suffix", [".ply", ".obj", ".glb"])
def test_a_box_far_from_the_origin_stays_in_place(far_field, box, tmp_path, suffix):
    far_field.export(path := tmp_path / f"box{suffix}", View())
    mesh = closed(trimesh.load_mesh(path))
    assert mesh.bounds - [4e6, -5e6, 300] == pytest.approx(box.bounds, abs=0.02)
    assert volume(mesh) == pytest.approx(6, rel=0.015)
    assert mesh.euler_number == 2


def test_stl_is_refused_where_float32_would_ruin_it(far_field, tmp_path):
    with pytest.raises(undula.UndulaError, match="too far from the origin"):
        far_field.export(tmp_path / "box.stl", View())
    assert not list(tmp_path.iterdir())


def test_a_box_with_no_lid_is_closed_flat(box):
    tray = trimesh.Trimesh(box.vertices, box.faces[box.face_normals[:, 2] < 0.5])
    mesh = closed(undula.fit(tray, resolution=40).mesh())
    assert mesh.volume == pytest.approx(6, rel=0.015)
    assert mesh.bounds == pytest.approx(box.bounds, abs=0.02)
    assert mesh.euler_number == 2
    lid = (np.abs(mesh.triangles_center - [0, 0, 0.5]) < [1.2, 0.7, 0.2]).all(1)
    assert np.average(mesh.face_normals[lid, 2], weights=mesh.area_faces[lid]) > 0.99


def test_overlapping_parts_unite_even_inside_out(box):
    cross = box + trimesh.creation.box([1, 1, 3])
    cross.invert()
    mesh = closed(undula.fit(cross, resolution=40).mesh())
    assert mesh.volume == pytest.approx(6 + 3 - 1, rel=0.015)
    assert (mesh.euler_number, mesh.body_count) == (2, 1)


def test_a_cavity_stays_empty():
    inner = trimesh.creation.icosphere(3, 0.6)
    inner.invert()
    hollow = trimesh.creation.icosphere(3) + inner
    mesh = closed(undula.fit(hollow, resolution=40).mesh())
    assert mesh.volume == pytest.approx(hollow.volume, rel=0.01)
    assert mesh.body_count == 2


def test_a_region_is_closed_where_it_cuts(ball_field):
    mesh = closed(ball_field.mesh(region=[(0, 24), (None, None), (None, None)]))
    assert mesh.volume == pytest.approx(16 / 3 * np.pi, rel=0.01)
    assert mesh.bounds[1, 0] == pytest.approx(5)


def test_a_grid_is_fitted_in_its_indices(ball_grid):
    field = undula.fit(torch.from_numpy(ball_grid), iou=1)
    assert np.array_equal(field.render(), ball_grid)
    assert closed(field.mesh()).center_mass == pytest.approx([14.2, 12.6, 13.4], abs=0.05)


@pytest.mark.parametrize("shape", [(32, 20, 9), (1, 12, 12)])
def test_a_full_grid_is_closed_by_its_box(shape):
    field = undula.fit(np.ones(shape, bool))
    assert field.render().all()
    bounds = closed(field.mesh()).bounds
    assert bounds + 0.5 == pytest.approx(np.array([[0, 0, 0], shape]), abs=0.1)
