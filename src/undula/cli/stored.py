"""Rendering a .und file of either family on the device that a flag names."""

from pathlib import Path
from typing import Any

from undula import signals
from undula.errors import UndulaError
from undula.evaluation.stored import Stored
from undula.fields.dataset import Dataset
from undula.fields.field import Field
from undula.fields.grids import View
from undula.formats.datasets import FORMATS
from undula.signals import Grid


def export(
    stored: Stored, path: Path, view: View, model: Path | None, device: str
) -> dict[str, Any]:
    """As `Field.export`."""
    if isinstance(stored, Field) and path.suffix.lower() in FORMATS.keys() - {".npz"}:
        stored = stored if stored.description.kind == "shape" else Dataset.of(stored)
    if isinstance(stored, Dataset):
        return stored.export(path, view)
    fused = isinstance(stored, Field) and stored.model.base.kind != "modules"
    if isinstance(stored, Field) and fused and device in ("auto", "cpu"):
        return stored.export(path, view)
    from undula.runtime.devices import choose_device

    if isinstance(stored, Field):
        return stored.to(str(choose_device(device, fused=fused))).export(path, view)
    grid = Grid.of(stored.description.shape)
    if view.grid(stored.description) != grid:
        raise UndulaError(
            "A Hidden Waves image decodes whole and at its own size; leave out the size and region."
        )
    notice = signals.check_writable(path, stored.description, grid)
    signals.write(path, stored.decode(model, choose_device(device)), stored.description, grid)
    return {"shape": grid.shape, "notice": notice}
