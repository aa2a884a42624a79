"""Opening a `.und` file as the field that it holds."""

import os
from pathlib import Path

from undula.errors import UndulaError, reading
from undula.fields.dataset import Dataset
from undula.fields.field import Field
from undula.fields.model import HOMES
from undula.storage.container import Container, read_container


def open(path: str | os.PathLike[str]) -> Field | Dataset:
    """A saved field or dataset, with NumPy in and out. Opening runs no code from the file."""
    return open_field(Path(path), read_container(Path(path)))


def check_kind(path: Path, kind: str) -> None:
    if kind not in (*HOMES, Dataset.kind):
        raise UndulaError(
            f"{path} holds a {kind!r} model, which this release lacks; upgrade Undula."
        )


def open_field(path: Path, container: Container) -> Field | Dataset:
    if container.kind == "waves":
        raise UndulaError(
            f"{path} holds a Hidden Waves image, not a field; open it with "
            "undula.waves.latent.LatentImage.load."
        )
    check_kind(path, container.kind)
    with reading(path, "a .und file"):
        return (Dataset if container.kind == Dataset.kind else Field).from_container(container)
