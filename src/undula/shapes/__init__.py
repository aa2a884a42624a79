"""Solids: from a mesh or an occupancy grid to a field, and back to a closed mesh.

*Cells* are the samples of a shape's grid, and *distances* are signed, in cells, and positive
inside. Only the functions that use trimesh and libigl import them, so other signals never do.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from undula.shapes.inputs import MESH_SUFFIXES, is_shape

if TYPE_CHECKING:
    from undula.shapes.field import ShapeField
    from undula.shapes.mesh import Mesh
    from undula.shapes.scoring import preview, score
    from undula.shapes.subject import ShapeSubject

__all__ = ["MESH_SUFFIXES", "Mesh", "ShapeField", "ShapeSubject", "is_shape", "preview", "score"]

# Imported on first use, since `undula.fields` and `undula.fitting` refer back to this package.
_HOMES = {
    "Mesh": "mesh",
    "ShapeField": "field",
    "ShapeSubject": "subject",
    "preview": "scoring",
    "score": "scoring",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'undula.shapes' has no attribute {name!r}")
    return getattr(import_module(f"undula.shapes.{_HOMES[name]}"), name)
