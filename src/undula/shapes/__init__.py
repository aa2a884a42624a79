"""Solids: from a mesh or an occupancy grid to a field, and back to a closed mesh.

*Cells* are the samples of a shape's grid, and *distances* are signed, in cells, and positive
inside. Only the functions that use trimesh and libigl import them, so other signals never do.
"""

from typing import TYPE_CHECKING

from undula.lazy import on_first_use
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
__getattr__ = on_first_use(__name__, _HOMES)
