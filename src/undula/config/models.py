"""Models by name: Undula's own, a program's, and those of installed packages."""

import re
from collections.abc import Callable
from typing import Any

from undula.errors import UndulaError, explaining

MODELS = {"fkan": "FKAN", "siren": "SIREN", "wire": "WIRE", "incode": "INCODE", "ffn": "FFN"}
"""A built-in model's name, which is also that of its file in `undula.nn`, and its class there."""
CONSTANT = "constant"
"""In a file, the model of a tile that has only a bias."""
ENTRY_POINTS = "undula.models"
_TAKEN = (*MODELS, CONSTANT, "dct")
_NAME = re.compile(r"[A-Za-z0-9][\w.-]{0,63}", re.ASCII)
"""It goes into the names of files, and into lists such as "mine,wire:complex"."""
_registered: dict[str, Callable[..., Any]] = {}


def register_model(name: str, model: Callable[..., Any]) -> None:
    """Make a PyTorch module a `model` for `fit` and `compare`, and let its files open.

    >>> undula.register_model("mine", MyNet)
    >>> field = undula.fit("photo.png", model="mine", params=50_000)

    `model(in_features, out_features)` gives a module from points (n, in_features), within -1 and
    1, to values (n, out_features). If it has a keyword argument `width`, budgets set that.
    Registering a name again replaces its model.
    """
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        raise UndulaError(f"{name!r} cannot name a model; use letters, digits, '_', '-' and '.'.")
    if name in _TAKEN:
        raise UndulaError(f"The name {name!r} is Undula's own; choose another.")
    if not callable(model) or (hasattr(model, "state_dict") and not isinstance(model, type)):
        raise UndulaError(
            f"The model {name!r} is a {type(model).__name__} object; "
            "give a module's class, or a function that makes one."
        )
    _registered[name] = model


def registered_model(name: str) -> Callable[..., Any]:
    """What makes this model. A package that offers it is imported when it is first needed."""
    if name not in _registered:
        offers = {entry.value: entry for entry in _installed() if entry.name == name}
        if not offers:
            raise UndulaError(
                f"The field needs the model {name!r}, which this release lacks; install the "
                "package that provides it, or call undula.register_model first."
            )
        if len(offers) > 1:
            raise UndulaError(
                f"The model {name!r} could be {' or '.join(sorted(offers))}; "
                "uninstall one, or choose with undula.register_model."
            )
        ((source, entry),) = offers.items()
        with explaining(f"The model {name!r} does not load from {source}", "repair its package"):
            register_model(name, entry.load())
    return _registered[name]


def parse_model(name: Any) -> str:
    known = [*MODELS, *_registered]
    if name not in known:  # Looking through the installed packages takes a while.
        known += [entry.name for entry in _installed() if entry.name not in _TAKEN]
    if name not in known:
        raise UndulaError(
            f"model is {name!r}; choose one of {', '.join(dict.fromkeys(known))}, "
            "or add yours with undula.register_model."
        )
    return str(name)


def _installed() -> Any:
    from importlib.metadata import entry_points

    return entry_points(group=ENTRY_POINTS)
