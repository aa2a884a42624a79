"""Opening a `.und` file as the field that it holds."""

import os
from pathlib import Path

from undula.errors import UndulaError, reading
from undula.fields.field import Field
from undula.fields.modules import ModuleField
from undula.fields.tiled import TiledField
from undula.shapes.field import ShapeField
from undula.storage.container import Container, read_container

FIELDS: dict[str, type[Field]] = {
    field.kind: field for field in (TiledField, ModuleField, ShapeField)
}


def load(path: str | os.PathLike[str]) -> Field:
    """Open a field that `save` or `undula fit` wrote. Loading runs no code from the file."""
    field = open_field(Path(path), read_container(Path(path)))
    field.tile_values()  # Fetches the kernel now, so that the first rendering is as quick as any.
    return field


def open_field(path: Path, container: Container) -> Field:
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
        return FIELDS[container.kind].from_container(container)
