"""Parts that are thinner than a cell are kept, and nothing else changes."""

import numpy as np
import pytest
import trimesh
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.ndimage import label
from trimesh.creation import box, cone, cylinder, icosphere

import undula
from undula import shapes
from undula.formats.meshes import read_shape
from undula.geometry.solid import Solid
from undula.geometry.thin_parts import ThinParts

seeds = st.integers(0, 2**32)
CORNERS = [(0.5, -0.4, 0), (1.5, -0.4, 0), (1.5, 0.4, 0), (0.5, 0.4, 0)]
SHEET = trimesh.Trimesh(CORNERS, [(0, 1, 2), (0, 2, 3)])
PARTS = {
    "fin": box((1.2, 0.8, 0.001)).apply_translation((0.9, 0, 0)),
    "wall": box((1.2, 0.8, 0.03)).apply_translation((0.9, 0, 0)),
    "sheet": SHEET,
    "wire": cylinder(0.002, segment=[(0, 0, 0), (1.5, 0.1, 0.2)], sections=6),
    "spike": cone(0.06, 1.5, sections=8),
}


def turned(mesh, seed):
    angles = np.random.default_rng(seed).random(3)
    return mesh.copy().apply_transform(trimesh.transformations.random_rotation_matrix(angles))


def two_sided(mesh):
    return trimesh.Trimesh(mesh.vertices, [*mesh.faces, *mesh.faces[:, ::-1]], process=False)


def cells(source, resolution=32):
    """Those whose centres are inside, and those with the thin parts."""
    grid = (mesh := read_shape(source)).grid(resolution)
    body = (solid := Solid(mesh.on(grid))).voxels(grid.shape)
    return body.dense(), ThinParts(solid, body).voxels().dense()


@pytest.mark.parametrize("name", PARTS)
@pytest.mark.parametrize(("seed", "series"), [(None, None), (1, None), (2, None), (1, False)])
def test_a_thin_part_comes_back_whole_and_thin(name, seed, series):
    source = box() + PARTS[name]
    source = source if seed is None else turned(source, seed)
    field = undula.fit(source, resolution=32, series=series, threads=1)
    mesh, step = trimesh.Trimesh(*field.mesh()), field.grid.step[0]
    assert field.report["reached"]
    assert field.report["coverage"] == 1
    assert (mesh.body_count, mesh.euler_number) == (1, 2)
    assert mesh.bounds == pytest.approx(source.bounds, abs=1.5 * step)
    assert mesh.volume < 1.01 + 2.2 * step * 0.8


@pytest.mark.parametrize("name", PARTS)
@settings(max_examples=15)
@given(seed=seeds)
def test_a_thin_part_is_joined_to_its_body_at_any_angle(name, seed):
    whole = cells(turned(icosphere(2, 0.6) + PARTS[name], seed))[1]
    assert label(whole)[1] == 1


@settings(max_examples=15)
@given(seeds)
def test_thick_parts_with_buried_and_stray_faces_stay_as_they_are(seed):
    sliver = trimesh.Trimesh([(0, 0, 0), (1, 1, 1), (1, 1, 1.0001)], [(0, 1, 2)])
    body, whole = cells(turned(box([3.1, 1, 1]) + SHEET + icosphere(1, 0.6) + sliver, seed))
    assert np.array_equal(body, whole)


def test_a_lone_sheet_is_one_cell_thick_and_its_dips_are_not_filled():
    assert cells(SHEET)[1].sum(2).max() == 1
    cloth = SHEET.subdivide().subdivide().subdivide().subdivide()
    cloth.vertices[:, 2] = 0.15 * np.cos(6 * cloth.vertices[:, 0])
    field = undula.fit(cloth, resolution=32, threads=1)
    mesh = trimesh.Trimesh(*field.mesh())
    assert (mesh.body_count, mesh.euler_number) == (1, 2)
    assert 1 < mesh.volume / cloth.area / field.grid.step[0] < 2


def test_stacked_sheets_stay_apart():
    fins = [SHEET.copy().apply_translation([0, 0, z]) for z in (-0.3, -0.1, 0.1, 0.3)]
    body, whole = cells(trimesh.util.concatenate([box(), *fins]), 48)
    assert body.sum() == 22**3
    assert label(whole[26:])[1] == 4


def test_patches_with_cracks_between_them_still_enclose():
    centres = box().triangles_center[:, None]
    shrunk = centres + 0.995 * (box().triangles - centres)
    cracked = trimesh.Trimesh(**trimesh.triangles.to_kwargs(shrunk))
    assert np.array_equal(cells(cracked)[1], cells(box())[1])


def test_two_sided_and_repeated_faces_give_the_solid():
    pair = box() + box().apply_translation([1, 0, 0])
    for source in (two_sided(box([2, 1, 1])), box([2, 1, 1]) + box([2, 1, 1]), pair):
        assert np.array_equal(cells(source)[1], cells(box([2, 1, 1]))[0])
    assert np.array_equal(cells(two_sided(box() + SHEET))[1], cells(box() + SHEET)[1])


def test_a_lost_part_shows_in_the_score():
    source = box() + PARTS["fin"]
    scores = shapes.score(source, undula.fit(box(), resolution=32, threads=1))
    assert scores["iou"] > 0.9
    assert scores["coverage"] == pytest.approx(6 / (6 + 2 * 0.8), abs=0.03)
