"""Real meshes, from the folder that UNDULA_DATA names."""

import os
from pathlib import Path

import pytest
import trimesh

import undula
from undula.fields.grids import View
from undula.formats.meshes import read_shape

pytestmark = pytest.mark.skipif("UNDULA_DATA" not in os.environ, reason="UNDULA_DATA is not set")
MESHES = Path(os.environ.get("UNDULA_DATA", ""), "meshes")
CLOSED = ["armadillo.obj", "dragon.obj", "fandisk.off", "featuretype.STL", "horse_quad.obj"]
CLOSED += ["fuze.ply", "fuze_ascii.ply"]


@pytest.mark.parametrize("name", [*CLOSED, "stanford-bunny.obj", "CesiumMilkTruck.glb"])
def test_a_real_mesh_comes_back_closed_and_in_place(name, tmp_path):
    source, field = trimesh.load_mesh(MESHES / name), undula.fit(MESHES / name, resolution=64)
    assert field.report["iou"] >= 0.999
    assert field.report["reached"]
    field.export(tmp_path / "back.stl", View())
    mesh = trimesh.load_mesh(tmp_path / "back.stl")
    assert mesh.is_volume
    assert mesh.bounds == pytest.approx(source.bounds, abs=0.03 * source.extents.max())
    if name in CLOSED:
        assert mesh.volume == pytest.approx(source.volume, rel=0.025)


def test_a_scan_in_triangle_strips_is_closed():
    assert trimesh.Trimesh(*read_shape(MESHES / "igea.ply"), process=False).is_volume
