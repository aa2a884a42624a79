"""The sparse and coarse-to-fine parts against their dense equals."""

import igl
import numpy as np
import pytest
import trimesh
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.ndimage import generate_binary_structure, maximum_filter, minimum_filter

from undula.geometry.extraction import extract
from undula.geometry.mesh import Mesh
from undula.geometry.narrow_band import band_of_mesh
from undula.geometry.scanlines import scan
from undula.geometry.solid import NUDGE, Solid
from undula.geometry.voxels import Voxels
from undula.shapes import chamfer
from undula.signals import Grid

CROSS = generate_binary_structure(3, 1)
seeds = st.integers(0, 2**32)
sizes = st.tuples(*[st.sampled_from([1, 2, 7, 16, 31, 32, 35])] * 3)


@given(sizes, seeds)
def test_voxels_agree_with_the_dense_grid(shape, seed):
    rng = np.random.default_rng(seed)
    a, b = rng.random((2, *shape)) < 0.4
    a[:16, :16], b[16:] = True, False
    voxels = Voxels.from_dense(a)
    assert np.array_equal(voxels.dense(), a)
    assert voxels.iou(Voxels.from_dense(b)) == (a & b).sum() / (a | b).sum()
    low = rng.integers(-5, shape)
    window = np.pad(a, 10)[tuple(slice(at + 10, at + 16) for at in low)]
    assert np.array_equal(voxels.window(low, low + 6), window)
    assert np.array_equal(voxels.at(low + np.argwhere(window | True)), window.ravel())
    padded = np.pad(a, 1)
    differs = maximum_filter(padded, footprint=CROSS) != minimum_filter(padded, footprint=CROSS)
    assert sorted(voxels.surface.tolist()) == np.argwhere(differs[1:-1, 1:-1, 1:-1]).tolist()
    assert voxels.state(low, low + 6) == (window.any() if window.any() == window.all() else None)


@settings(max_examples=12)
@given(sizes, seeds)
def test_noise_gives_a_closed_mesh_though_blocks_disagree(shape, seed):
    rng = np.random.default_rng(seed)
    values = rng.choice([-1, -1e-9, 0, 1e-9, 0.3, 9], np.add(shape, 2)).astype(np.float32)
    values[1, 1, 1] = 1

    def distances(lines):
        block = values[np.ix_(*(line.astype(int) + 1 for line in lines))]
        return block + rng.normal(0, 1e-6, block.shape).astype(np.float32)

    grid, voxels = Grid.of(shape), Voxels.from_dense(values[1:-1, 1:-1, 1:-1] > 0)
    vertices, faces = extract(distances, voxels, grid, grid, 1).mesh()
    mesh = trimesh.Trimesh(vertices.astype(np.float32), faces)
    assert len(mesh.vertices) == len(vertices)
    assert mesh.is_volume


def test_extraction_follows_detail_that_the_cells_missed():
    def distances(lines):  # A rod, of which the cells know only one end.
        x, y, z = np.ix_(*lines)
        return np.minimum(2.2 - np.hypot(y - 4, z - 4), 45.5 - abs(x - 50)).astype(np.float32)

    known = np.zeros((100, 9, 9), bool)
    known[8, 4, 4] = True
    grid = Grid.of(known.shape)
    mesh = trimesh.Trimesh(*extract(distances, Voxels.from_dense(known), grid, grid, 2).mesh())
    assert mesh.is_volume
    assert mesh.bounds[:, 0] == pytest.approx([4.5, 95.5])


@settings(max_examples=8)
@given(seeds, st.floats(0.2, 1.1))
def test_the_octree_finds_what_a_query_of_every_cell_does(seed, cut):
    rng, sphere = np.random.default_rng(seed), trimesh.creation.icosphere(1)
    kept = sphere.faces[sphere.triangles_center[:, 0] < cut]
    mesh = Mesh(sphere.vertices @ (np.eye(3) + 0.3 * rng.normal(size=(3, 3))), np.array(kept))
    grid = mesh.grid(44)
    cells = np.argwhere(np.ones(grid.shape))
    exact = np.abs(igl.winding_number(*mesh.on(grid), cells + NUDGE)).reshape(grid.shape)
    found, sure = Solid(mesh.on(grid)).voxels(grid.shape).dense(), abs(exact - 0.5) > 0.01
    assert np.array_equal(found[sure], exact[sure] > 0.5)


@settings(max_examples=8)
@given(seeds)
def test_scanning_finds_the_winding_number_of_parts_that_overlap_and_leave_the_grid(seed):
    rng, sphere = np.random.default_rng(seed), trimesh.creation.icosphere(1)
    parts = [sphere.vertices @ rng.normal(0, 9, (3, 3)) + rng.uniform(5, 15, 3) for _ in range(2)]
    mesh = Mesh(np.concatenate(parts), np.r_[sphere.faces, sphere.faces + len(sphere.vertices)])
    exact = igl.winding_number(*mesh, np.argwhere(np.ones(shape := (19, 21, 17))).astype(float))
    assert np.array_equal(scan(mesh, shape).dense().ravel(), np.abs(exact) > 0.5)


def test_lines_through_edges_and_corners_cross_once():
    corners = np.r_[np.eye(3), -np.eye(3)] * [6.5, 6, 6] + 8
    hull = trimesh.convex.convex_hull(corners)
    found = scan(Mesh(np.array(hull.vertices), np.array(hull.faces)), (17,) * 3).dense()
    reach = (np.abs(np.moveaxis(np.indices(found.shape), 0, -1) - 8) / [6.5, 6, 6]).sum(-1)
    assert found[reach < 0.999].all()
    assert not found[reach > 1.001].any()


def test_queries_follow_the_surface(ball, monkeypatch):
    counts, margins = [], Solid._margins
    monkeypatch.setattr(Solid, "_margins", lambda s, p: counts.append(len(p)) or margins(s, p))
    totals = []
    for resolution in (64, 128):
        grid = Mesh(ball.vertices, ball.faces).grid(resolution)
        Solid(Mesh(ball.vertices, ball.faces[1:]).on(grid)).voxels(grid.shape)  # With a hole.
        totals.append(sum(counts) - sum(totals))
    assert totals[1] < 5 * totals[0]
    assert totals[1] < 0.1 * 128**3


def test_stray_faces_that_point_inward_change_nothing(ball):
    mesh = Mesh(np.array(ball.vertices), np.array(ball.faces))
    grid = mesh.grid(24)
    expected = Solid(mesh.on(grid)).voxels(grid.shape).dense()
    mesh.faces[::3] = mesh.faces[::3, ::-1]
    assert np.array_equal(Solid(mesh.on(grid)).voxels(grid.shape).dense(), expected)


def test_buried_faces_give_no_distances():
    parts = trimesh.creation.box([10.8] * 3) + trimesh.creation.box([10.3] * 3)
    solid = Solid(Mesh(np.array(parts.vertices) + 8, np.array(parts.faces)))
    band = band_of_mesh(solid, solid.voxels((17,) * 3))
    assert np.abs(band.closest - 8).max(1) == pytest.approx(5.4, abs=0.005)


def test_chamfer_distance_of_concentric_spheres():
    a, b = (trimesh.creation.icosphere(3, radius) for radius in (1, 1.1))
    assert chamfer(Mesh(a.vertices, a.faces), Mesh(b.vertices, b.faces)) == pytest.approx(0.1, 0.01)
