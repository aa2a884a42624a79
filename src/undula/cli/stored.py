"""Rendering a .und file of either family on the device that a flag names."""

from pathlib import Path
from typing import Any

import torch

from undula import signals
from undula.errors import UndulaError
from undula.evaluation.stored import Stored
from undula.fields.corrected import CorrectedField
from undula.fields.field import Field
from undula.fields.grids import View
from undula.fields.modules import ModuleField
from undula.runtime.devices import choose_device
from undula.signals import Grid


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
