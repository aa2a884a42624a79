"""WIRE, from "WIRE: Wavelet Implicit Neural Representations"."""

import torch
from torch import Tensor, nn

from undula.nn.layers import ComplexLinear

FAINTEST = -40.0
"""The least exponent of an envelope. Far below it lie subnormal floats, on which CPUs crawl."""


class RealGabor(nn.Module):
    """cos(frequency z1) exp(-(scale z2)^2), where z1 and z2 are two linear maps of the input."""

    def __init__(self, in_features: int, width: int, frequency: float, scale: float) -> None:
        super().__init__()
        self.frequency, self.scale = frequency, scale
        self.carrier, self.envelope = nn.Linear(in_features, width), nn.Linear(in_features, width)

    def forward(self, x: Tensor) -> Tensor:
        exponent = -(self.scale**2) * self.envelope(x).square()
        return torch.cos(self.frequency * self.carrier(x)) * exponent.clamp(min=FAINTEST).exp()


class ComplexGabor(nn.Module):
    """exp(i frequency z - |scale z|^2), where z is one linear map of the input."""

    def __init__(self, linear: nn.Module, frequency: float, scale: float) -> None:
        super().__init__()
        self.linear, self.frequency, self.scale = linear, frequency, scale

    def forward(self, x: Tensor) -> Tensor:
        z = self.linear(x)
        phase, exponent = self.frequency * z.real, -(self.scale**2) * z.real.square()
        if z.is_complex():
            exponent = exponent - z.imag * (self.frequency + self.scale**2 * z.imag)
        magnitude = exponent.clamp(min=FAINTEST).exp()
        return torch.complex(magnitude * phase.cos(), magnitude * phase.sin())


class WIRE(nn.Module):
    """Layers of Gabor wavelets, then a linear one. `hidden_layers` counts those after the first.

    `frequency` and `scale` are the paper's omega_0 and s_0, and `zoom` multiplies both in the
    first layer. With `complex_weights`, layers after the first are complex, and the result is the
    real part of a complex linear layer.
    """

    def __init__(
        self,
        in_features: int,
        out_features: int,
        *,
        width: int = 256,
        hidden_layers: int = 4,
        frequency: float = 20.0,
        scale: float = 30.0,
        zoom: float = 1.0,
        complex_weights: bool = False,
    ) -> None:
        super().__init__()
        first, later = (zoom * frequency, zoom * scale), (frequency, scale)
        self.layers = nn.Sequential()
        if complex_weights:
            self.layers.append(ComplexGabor(nn.Linear(in_features, width), *first))
            for _ in range(hidden_layers):
                self.layers.append(ComplexGabor(ComplexLinear(width, width), *later))
        else:
            self.layers.append(RealGabor(in_features, width, *first))
            for _ in range(hidden_layers):
                self.layers.append(RealGabor(width, width, *later))
        self.output = nn.Linear(2 * width if complex_weights else width, out_features)

    def forward(self, x: Tensor) -> Tensor:
        z = self.layers(x)
        # The real part of a complex linear layer is a real linear layer on both parts.
        return self.output(torch.cat([z.real, z.imag], -1) if z.is_complex() else z)
