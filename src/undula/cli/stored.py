"""A .und file of either family: a field, or a Hidden Waves image."""

from pathlib import Path
from typing import Any

from undula import signals
from undula.errors import UndulaError, reading
from undula.fields.field import Field
from undula.fields.grids import View
from undula.fields.loading import open_field
from undula.signals import Grid, Signal
from undula.storage.container import read_container
from undula.waves.latent import KIND, LatentImage

Stored = Field | LatentImage


def open_stored(path: Path, model: Path | None = None) -> Stored:
    container = read_container(path)
    if container.kind == KIND:
        with reading(path, "a .und file"):
            return LatentImage.from_container(container)
    if model:
        raise UndulaError(f"{path} holds a field, which needs no model; leave out --model.")
    return open_field(path, container)


def as_signal(stored: Stored, model: Path | None) -> Signal:
    """At the source's own size."""
    if isinstance(stored, LatentImage):
        return Signal(stored.decode(model), stored.description)
    return Signal(stored.sample(Grid.of(stored.description.shape)), stored.description)


def export(stored: Stored, path: Path, view: View, model: Path | None) -> dict[str, Any]:
    """As `Field.export`."""
    if isinstance(stored, Field):
        return stored.export(path, view)
    grid = Grid.of(stored.description.shape)
    if view.grid(stored.description) != grid:
        raise UndulaError(
            "A Hidden Waves image decodes whole and at its own size; leave out the size and region."
        )
    notice = signals.check_writable(path, stored.description, grid)
    signals.write(path, stored.decode(model), stored.description, grid)
    return {"shape": grid.shape, "notice": notice}
