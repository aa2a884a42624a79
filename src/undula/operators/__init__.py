"""Forward models for `undula.solve`: differentiable maps from samples to measurements."""

from undula.operators.base import Identity, Operator
from undula.operators.blur import Blur, Downsample
from undula.operators.fourier import Fourier
from undula.operators.radon import Radon

__all__ = ["Blur", "Downsample", "Fourier", "Identity", "Operator", "Radon"]
