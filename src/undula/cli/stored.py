"""A .und file of either family: a field, or a Hidden Waves image."""

from pathlib import Path
from typing import Any

import torch

from undula import signals
from undula.errors import UndulaError, reading
from undula.fields.corrected import CorrectedField
from undula.fields.field import Field
from undula.fields.grids import View
from undula.fields.loading import open_field
from undula.fields.modules import ModuleField
from undula.runtime.devices import choose_device
from undula.signals import Grid, Signal
from undula.storage.container import Container, read_container
from undula.waves.latent import KIND, LatentImage

Stored = Field | LatentImage


def open_stored(path: Path, model: Path | None = None, view: View | None = None) -> Stored:
    """Given a view, a field is good for rendering that view alone."""
    return from_container(path, read_container(path), model, view)


def from_container(
    path: Path, container: Container, model: Path | None = None, view: View | None = None
) -> Stored:
    if container.kind == KIND:
        with reading(path, "a .und file"):
            return LatentImage.from_container(container)
    if model:
        raise UndulaError(f"{path} holds a field, which needs no model; leave out --model.")
    return open_field(path, container, view)


def as_signal(stored: Stored, model: Path | None) -> Signal:
    """At the source's own size."""
    if isinstance(stored, LatentImage):
        return Signal(stored.decode(model), stored.description)
    return Signal(stored.sample(Grid.of(stored.description.shape)), stored.description)


def export(
    stored: Stored, path: Path, view: View, model: Path | None, device: str
) -> dict[str, Any]:
    """As `Field.export`."""
    if isinstance(stored, Field):
        fused = not isinstance(getattr(stored, "inner", stored), ModuleField)
        # Corrections hold for float64 arithmetic, which MPS lacks.
        name = "cpu" if device == "mps" and isinstance(stored, CorrectedField) else device
        if name == "mps":  # Rendering has as many threads as PyTorch, and MPS takes only one.
            torch.set_num_threads(1)
        return stored.to(choose_device(name, fused=fused)).export(path, view)
    grid = Grid.of(stored.description.shape)
    if view.grid(stored.description) != grid:
        raise UndulaError(
            "A Hidden Waves image decodes whole and at its own size; leave out the size and region."
        )
    notice = signals.check_writable(path, stored.description, grid)
    signals.write(path, stored.decode(model, choose_device(device)), stored.description, grid)
    return {"shape": grid.shape, "notice": notice}
