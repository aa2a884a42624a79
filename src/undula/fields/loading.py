"""Opening a `.und` file as the field that it holds."""

import os
from pathlib import Path

from undula.errors import UndulaError, reading
from undula.fields.field import Field
from undula.fields.tiled import TiledField
from undula.storage.container import Container, read_container

FIELDS: dict[str, type[Field]] = {field.kind: field for field in (TiledField,)}


def load(path: str | os.PathLike[str]) -> Field:
    """Open a field that `save` or `undula fit` wrote. Loading runs no code from the file."""
    return open_field(Path(path), read_container(Path(path)))


def open_field(path: Path, container: Container) -> Field:
    if container.kind not in FIELDS:
        raise UndulaError(
            f"{path} holds a {container.kind!r} model, which this release lacks; upgrade Undula."
        )
    with reading(path, "a .und file"):
        return FIELDS[container.kind].from_container(container)
