"""FKAN and its baselines as plain PyTorch modules: (..., in_features) -> (..., out_features).

Coordinates are expected in [-1, 1]. With no other arguments, each has the size of Table I in
"Implicit Neural Representations with Fourier Kolmogorov-Arnold Networks".

>>> from undula.nn import FKAN
>>> FKAN(2, 3)(torch.rand(4096, 2) * 2 - 1).shape
torch.Size([4096, 3])
"""

from typing import TYPE_CHECKING

from undula.lazy import on_first_use
from undula.nn.registry import MODELS

if TYPE_CHECKING:
    from undula.nn.ffn import FFN
    from undula.nn.fkan import FKAN, FourierKANLayer
    from undula.nn.incode import INCODE
    from undula.nn.siren import SIREN
    from undula.nn.wire import WIRE

__all__ = ["FFN", "FKAN", "INCODE", "SIREN", "WIRE", "FourierKANLayer"]

_HOMES = {"FourierKANLayer": "fkan"} | {class_name: name for name, class_name in MODELS.items()}
__getattr__ = on_first_use(__name__, _HOMES)


def __dir__() -> list[str]:
    return list(_HOMES)
