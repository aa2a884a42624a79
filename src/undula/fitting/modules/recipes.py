"""Each model at the size of a tile: its arguments for a width, and how fast it learns.

The numbers come from `benchmarks/paper_tuning.py`, which gives each model the same search on
scikit-image's photographs. WIRE's envelope is the best of three widths, by the same score. The
variants had no search of their own.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from undula.config import FitOptions
from undula.config.models import CONSTANT, MODELS
from undula.errors import UndulaError
from undula.fitting.tiles import MAX_PARAMETERS
from undula.kernels.network import ARC
from undula.nn.blueprint import Blueprint
from undula.nn.registered import Registered

Config = dict[str, Any]
HIDDEN_LAYERS = 2
REGISTERED_WIDTHS = range(4, 257)
ONE_AXIS = 8
"""Across axes, later layers make most frequencies by mixing. On one, the first layer must."""
VARIANTS: dict[str, tuple[str, dict[str, Any]]] = {
    "gated": ("fkan", {"activation": "gated"}),
    "tanh": ("fkan", {"activation": "tanh"}),
    "sine": ("fkan", {"activation": "sine", "layer_norm": False}),
    "tuned": ("siren", {}),
    "complex": ("wire", {"complex_weights": True}),
    "gaussian": ("ffn", {"encoding": "gaussian"}),
}
"""The model that each belongs to, and the arguments that select it. On tiles, SIREN is tuned."""


def _plain(width: int, axes: int, top: float) -> Config:
    return {"width": width, "hidden_layers": HIDDEN_LAYERS}


def _fkan(width: int, axes: int, top: float) -> Config:
    sizes = {"harmonics": math.ceil(top / ARC), "latent": width, "hidden": [width] * HIDDEN_LAYERS}
    return sizes | {"frequency": 1.0, "fundamental": ARC}


def _siren(width: int, axes: int, top: float) -> Config:
    return _plain(width, axes, top) | {"first_frequency": axes * top, "frequency": 1.0}


def _incode(width: int, axes: int, top: float) -> Config:
    # All that a harmoniser gives is four numbers, so a tile learns its own four directly.
    return _siren(width, axes, top) | {"harmoniser": False}


def _wire(width: int, axes: int, top: float) -> Config:
    return _plain(width, axes, top) | {"frequency": 1.0, "scale": 0.125, "zoom": axes**0.5 * top}


def _complex_wire(width: int, axes: int, top: float) -> Config:
    # A complex unit peaks at exp((frequency / 2 scale)^2), so its envelope cannot be as wide.
    return _wire(width, axes, top) | {"scale": 0.5}


def _ffn(width: int, axes: int, top: float) -> Config:
    return _plain(width, axes, top) | {"frequencies": -(-width // axes**2), "scale": top / math.pi}


def _gaussian(width: int, axes: int, top: float) -> Config:
    return _plain(width, axes, top) | {"frequencies": width, "scale": top / (4 * math.pi)}


class Recipe(NamedTuple):
    config: Callable[[int, int, float], Config] = _plain
    """From the width, the axes and the first layer's top frequency in radians a local unit."""
    bandwidth: float = 0.6
    """That frequency for each unit of width. Detailed tiles get wide networks, so it follows the
    signal, up to the signal's Nyquist limit."""
    rate: float = 0.08
    first_rate: float = 1.0
    """A factor on it for the first layer."""


RECIPES = {
    "fkan": Recipe(_fkan, bandwidth=1.2),
    "siren": Recipe(_siren, first_rate=0.125),
    "wire": Recipe(_wire, first_rate=0.125),
    "complex": Recipe(_complex_wire, bandwidth=0.3, first_rate=0.25),
    "incode": Recipe(_incode, bandwidth=0.3, rate=0.04, first_rate=0.0625),
    "ffn": Recipe(_ffn, first_rate=0.5),
    "gaussian": Recipe(_gaussian, first_rate=0.5),
}
"""By activation, or else by model. A registered model finds its own rate as it starts."""


def choose_recipe(options: FitOptions) -> Recipe:
    return RECIPES.get(options.activation or "") or RECIPES.get(options.model) or Recipe()


def list_architectures(
    options: FitOptions, extents: Sequence[float], components: int, growth: float
) -> list[Blueprint]:
    """Networks for tiles of these extents, each about `growth` times as wide as the last.

    The first is for the tiles that are constants.
    """
    recipe, variant, axes = choose_recipe(options), variant_config(options), len(extents)
    most = min(max(2 * math.prod(extents) * components, 400), MAX_PARAMETERS)
    if options.model not in MODELS:
        own = Registered.named(options.model, axes, components, affine=True)
        return [Blueprint(CONSTANT, axes, components, {}), *_widths_of(own, most, growth)]
    bandwidth = recipe.bandwidth * (1 if sum(extent > 1 for extent in extents) > 1 else ONE_AXIS)
    architectures: list[Blueprint] = []
    width = 1
    while not architectures or architectures[-1].size < most:
        top = round(min(bandwidth * width, math.pi / 2 * max(extents)), 3)
        config = recipe.config(width, axes, top) | variant
        architectures.append(Blueprint(options.model, axes, components, config))
        width = max(round(width * growth), width + 1, 3)
    return architectures


def _widths_of(own: Registered, most: float, growth: float) -> list[Registered]:
    """Until the widest has `most` parameters more than the narrowest. Without a width, itself."""
    _ = own.skeleton  # A fault at its own width is for its author to hear of, not one to pass over.
    found = [own.resized(REGISTERED_WIDTHS) or own]
    while (width := found[-1].width) and found[-1].size < found[0].size + most:
        wider = own.resized(range(max(round(width * growth), width + 1), REGISTERED_WIDTHS.stop))
        if not wider or wider.size <= found[-1].size:
            break
        found.append(wider)
    return found if len(found) > 1 or found[0].size < own.size else [own]


def check_budget(options: FitOptions, smallest: Blueprint, others: int) -> None:
    """Refuse `params` below the smallest network and so many other numbers."""
    if options.params and options.params < (least := smallest.size + others):
        fixed = isinstance(smallest, Registered) and not smallest.width
        raise UndulaError(
            f"params is {options.params}; {options.model} needs at least {least} here"
            + (", unless you give it a keyword argument width." if fixed else ".")
        )


def variant_config(options: FitOptions) -> dict[str, Any]:
    if options.activation is None:
        return {}
    model, config = VARIANTS[options.activation]
    if model != options.model:
        raise UndulaError(
            f"The activation {options.activation} belongs to {model}, not to {options.model}; "
            f"leave it out or choose the model {model}."
        )
    return config
