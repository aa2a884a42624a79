"""Sampled signals as compact continuous functions made of waves.

>>> field = undula.fit("photo.png", psnr=42)
>>> field.save("photo.und")
>>> undula.load("photo.und").render(scale=2)
"""

from typing import TYPE_CHECKING

from undula.errors import UndulaError
from undula.lazy import on_first_use

if TYPE_CHECKING:
    from undula.api import fit
    from undula.fields.field import Field
    from undula.fields.loading import load
    from undula.fitting.driver import Interrupted
    from undula.fitting.scattered import fit_points

__version__ = "0.1.0"
__all__ = ["Field", "Interrupted", "UndulaError", "fit", "fit_points", "load"]

_HOMES = {
    "Field": "fields.field",
    "Interrupted": "fitting.driver",
    "fit": "api",
    "fit_points": "fitting.scattered",
    "load": "fields.loading",
}
__getattr__ = on_first_use(__name__, _HOMES)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
