"""A .und file of either family: a field, or a Hidden Waves image."""

from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from undula.errors import UndulaError, reading
from undula.fields.dataset import Dataset
from undula.fields.field import Field, without_torch
from undula.fields.loading import open_any
from undula.signals import Grid, Signal
from undula.storage.container import Container, read_container

if TYPE_CHECKING:
    from undula.fields.scenes.scene import Scene
    from undula.waves.latent import LatentImage

Stored: TypeAlias = "Field | Dataset | LatentImage"


def open_stored(
    path: Path, model: Path | None = None, names: list[str] | None = None
) -> "Stored | Scene":
    """With `names`, only those variables of a dataset."""
    stored = from_container(path, read_container(path), model)
    if isinstance(stored, Dataset):
        return stored.pick(names) if names else stored
    if names:
        raise UndulaError(f"{path} holds no dataset; leave out --variable.")
    return stored


def from_container(path: Path, container: Container, model: Path | None = None) -> "Stored | Scene":
    if container.kind == "waves":
        from undula.waves.latent import LatentImage

        with reading(path, "a .und file"):
            return LatentImage.from_container(container)
    if model:
        raise UndulaError(f"{path} holds a field, which needs no model; leave out --model.")
    return open_any(path, container)


def as_signal(stored: Stored, model: Path | None) -> Signal:
    """At the source's own size."""
    if isinstance(stored, Dataset):
        stored = without_torch(stored.only)
    if not isinstance(stored, Field):
        return Signal(stored.decode(model), stored.description)
    return Signal(stored.sample(Grid.of(stored.description.shape)), stored.description)
