"""Comparing and showing shapes of any kind: meshes, boolean grids and fitted fields."""

from undula.fields.shape_metrics import chamfer, preview, score
from undula.geometry.mesh import Mesh

__all__ = ["Mesh", "chamfer", "preview", "score"]
