"""Sampled signals as compact continuous functions made of waves.

>>> field = undula.fit("photo.png", psnr=42)
>>> field.save("photo.und")
>>> undula.load("photo.und").render(scale=2)
"""

import lazy_loader

__version__ = "0.1.0"
# PyTorch takes seconds to import, so each name in __init__.pyi loads when it is first used.
__getattr__, _, __all__ = lazy_loader.attach_stub(__name__, __file__)
__all__.remove("zarr")  # It needs an extra, so it is there only for those who name it.


def __dir__() -> list[str]:
    return list(__all__)
