"""Sampled signals as compact continuous functions made of waves.

>>> field = undula.fit("photo.png", psnr=42)
>>> field.save("photo.und")
>>> undula.load("photo.und").render(scale=2)
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from undula.errors import UndulaError

if TYPE_CHECKING:
    from undula.fields.field import Field
    from undula.fields.loading import load
    from undula.fitting.api import fit
    from undula.fitting.driver import Interrupted
    from undula.fitting.scattered import fit_points

__version__ = "0.1.0"
__all__ = ["Field", "Interrupted", "UndulaError", "fit", "fit_points", "load"]

# Imported on first use: PyTorch takes seconds, and `undula --help` should not.
_HOMES = {
    "Field": "fields.field",
    "Interrupted": "fitting.driver",
    "fit": "fitting.api",
    "fit_points": "fitting.scattered",
    "load": "fields.loading",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'undula' has no attribute {name!r}")
    return getattr(import_module(f"undula.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
