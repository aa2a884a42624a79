"""Writing a shape's surface: as a mesh, or as a shaded picture."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from undula import signals
from undula.errors import UndulaError
from undula.fields.grids import View
from undula.fields.implicit import ImplicitSurface
from undula.formats import surfaces
from undula.geometry.extraction import Surface
from undula.geometry.shading import SIZE, Framing, at_mesh, shade
from undula.signals import Description, Grid

MOST_PIXELS = 8 * SIZE
_PICTURES = (".png", ".jpg", ".jpeg", ".webp")
SURFACE_SUFFIXES = (*_PICTURES, *surfaces.WRITERS)


def export_surface(
    path: Path,
    surface_on: Callable[[Grid], Surface],
    implicit: Callable[[], ImplicitSurface],
    view: View,
    description: Description,
) -> dict[str, Any]:
    """Write a mesh or a shaded picture, as the extension says."""
    suffix, grid = path.suffix.lower(), view.grid(description)
    if suffix in _PICTURES:
        if (size := max(round(SIZE * (view.scale or 1)), 1)) > MOST_PIXELS:
            raise UndulaError(
                f"The picture would be {size:,} pixels wide; give a scale of at most "
                f"{MOST_PIXELS // SIZE}."
            )
        mesh = surface_on(grid := view._replace(scale=None).grid(description)).mesh()
        of_mesh = view.resolution or view.shape
        cast = at_mesh(mesh) if of_mesh else partial(implicit().cast, part=grid)
        picture = shade(cast, Framing.of(mesh.vertices), size)
        image = Description("image", (size, size), 3, 2, "uint8")
        signals.write(path, picture, image, Grid.of(image.shape))
        return {"shape": image.shape}
    if suffix not in SURFACE_SUFFIXES:
        raise UndulaError(
            f"{path} cannot hold a shape; use {', '.join(surfaces.WRITERS)} for a mesh, "
            ".npy for its grid or .png for a picture."
        )
    surfaces.write_surface(path, surface := surface_on(grid))
    return {"shape": grid.shape, "vertices": len(surface.nodes), "faces": len(surface.faces)}
