"""FKAN and its baselines as plain PyTorch modules: (..., in_features) -> (..., out_features).

Coordinates are expected in [-1, 1]. With no other arguments, each has the size of Table I in
"Implicit Neural Representations with Fourier Kolmogorov-Arnold Networks".

>>> from undula.nn import FKAN
>>> FKAN(2, 3)(torch.rand(4096, 2) * 2 - 1).shape
torch.Size([4096, 3])
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
