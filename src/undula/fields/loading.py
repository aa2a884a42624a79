"""Opening a `.und` file as the field that it holds."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

from undula.errors import UndulaError, reading
from undula.fields.dataset import Dataset
from undula.fields.field import Field
from undula.fields.model import HOMES
from undula.storage.container import Container, read_container

if TYPE_CHECKING:
    from undula.fields.scenes.scene import Scene


def open(path: str | os.PathLike[str]) -> "Field | Dataset | Scene":
    """A saved field, dataset or scene, with NumPy in and out. It runs no code from the file."""
    return open_any(Path(path), read_container(Path(path)))


def open_samples(path: str | os.PathLike[str]) -> Field | Dataset:
    """As `open`, for work that needs values on a grid or at points."""
    return open_field(Path(path), read_container(Path(path)))


def open_any(path: Path, container: Container) -> "Field | Dataset | Scene":
    if container.kind != "scene":
        return open_field(path, container)
    from undula.fields.scenes.scene import Scene  # Numba is slow to import.

    with reading(path, "a .und file"):
        return Scene.from_container(container)


def check_kind(path: Path, kind: str) -> None:
    if kind not in (*HOMES, Dataset.kind, "scene"):
        raise UndulaError(
            f"{path} holds a {kind!r} model, which this release lacks; upgrade Undula."
        )


def open_field(path: Path, container: Container) -> Field | Dataset:
    if container.kind == "scene":
        raise UndulaError(f"{path} holds a scene, which has only views; use `undula render`.")
    if container.kind == "waves":
        raise UndulaError(
            f"{path} holds a Hidden Waves image, not a field; open it with "
            "undula.waves.latent.LatentImage.load."
        )
    check_kind(path, container.kind)
    with reading(path, "a .und file"):
        return (Dataset if container.kind == Dataset.kind else Field).from_container(container)
