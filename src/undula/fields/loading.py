"""Opening a `.und` file as the field that it holds."""

import os
from pathlib import Path

import numpy as np

from undula.errors import UndulaError, reading
from undula.fields.corrected import CorrectedField
from undula.fields.field import Field
from undula.fields.frame import Frame
from undula.fields.grids import View
from undula.fields.labels import LabelField
from undula.fields.modules import ModuleField
from undula.fields.shape import ShapeField
from undula.fields.tiled import TiledField
from undula.fields.tiling import Tiling
from undula.storage.container import Container, read_container

FIELDS: dict[str, type[Field]] = {
    field.kind: field for field in (TiledField, ModuleField, ShapeField, CorrectedField, LabelField)
}


def load(path: str | os.PathLike[str]) -> Field:
    """Open a field that `save` or `undula fit` wrote. Loading runs no code from the file."""
    field = open_field(Path(path), read_container(Path(path)))
    field.tile_values()  # Fetches the kernel now, so that the first rendering is as quick as any.
    return field


def open_field(path: Path, container: Container, view: View | None = None) -> Field:
    if container.kind == "waves":
        raise UndulaError(
            f"{path} holds a Hidden Waves image, not a field; open it with "
            "undula.waves.latent.LatentImage.load."
        )
    if container.kind not in FIELDS:
        raise UndulaError(
            f"{path} holds a {container.kind!r} model, which this release lacks; upgrade Undula."
        )
    with reading(path, "a .und file"):
        return FIELDS[container.kind].from_container(container, view)


def open_networks(
    frame: Frame, tiling: Tiling, container: Container, wanted: np.ndarray | None
) -> Field:
    """The field inside a shape or a corrected one."""
    if (kind := container.header["inner"]) not in (TiledField.kind, ModuleField.kind):
        raise ValueError(f"its networks are of the unknown kind {kind!r}")
    return FIELDS[kind].from_contents(frame, tiling, container, wanted)
