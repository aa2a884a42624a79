"""FKAN and its baselines as plain PyTorch modules: (..., in_features) -> (..., out_features).

Coordinates are expected in [-1, 1]. With no other arguments, each has the size of Table I in
"Implicit Neural Representations with Fourier Kolmogorov-Arnold Networks".

>>> from undula.nn import FKAN
>>> FKAN(2, 3)(torch.rand(4096, 2) * 2 - 1).shape
torch.Size([4096, 3])
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from undula.nn.registry import MODELS

if TYPE_CHECKING:
    from undula.nn.ffn import FFN
    from undula.nn.fkan import FKAN, FourierKANLayer
    from undula.nn.incode import INCODE
    from undula.nn.siren import SIREN
    from undula.nn.wire import WIRE

__all__ = ["FFN", "FKAN", "INCODE", "SIREN", "WIRE", "FourierKANLayer"]

_HOMES = {"FourierKANLayer": "fkan"} | {class_name: name for name, class_name in MODELS.items()}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'undula.nn' has no attribute {name!r}")
    return getattr(import_module(f"undula.nn.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return list(_HOMES)
