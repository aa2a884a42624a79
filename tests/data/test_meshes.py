"""Real meshes, from the folder that UNDULA_DATA names."""

import os
from pathlib import Path

import pytest
import trimesh

import undula
from undula.fields.grids import View

pytestmark = pytest.mark.skipif("UNDULA_DATA" not in os.environ, reason="UNDULA_DATA is not set")
MESHES = Path(os.environ.get("UNDULA_DATA", ""), "meshes")
CLOSED = ["armadillo.obj", "dragon.obj", "fandisk.off", "featuretype.STL", "horse_quad.obj"]
CLOSED += ["fuze.ply", "fuze_ascii.ply"]


@pytest.mark.parametrize("name", [*CLOSED, "stanford-bunny.obj", "CesiumMilkTruck.glb"])
def test_a_real_mesh_comes_back_closed_and_in_place(name, tmp_path):
    source, field = trimesh.load_mesh(MESHES / name), undula.fit(MESHES / name, resolution=80)
    assert field.report["iou"] >= 0.999
    field.export(tmp_path / "back.stl", View())
    mesh = trimesh.load_mesh(tmp_path / "back.stl")
    assert mesh.is_volume
    slack = 0.06 if "Truck" in name else 0.03  # Its mirrors are thinner than these cells.
    assert mesh.bounds == pytest.approx(source.bounds, abs=slack * source.extents.max())
    if name in CLOSED:
        assert mesh.volume == pytest.approx(source.volume, rel=0.025)


def test_triangle_strips_are_named():
    with pytest.raises(undula.UndulaError, match=r"no faces.*triangle strips"):
        undula.fit(MESHES / "igea.ply")
