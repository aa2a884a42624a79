"""The network of "Implicit Neural Representations with Fourier Kolmogorov-Arnold Networks".

Equation numbers are the paper's. Where its text and its authors' code differ, the defaults follow
the code: docs/paper.md lists each difference.
"""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from undula.nn.layers import ComplexLinear, sine_linear, uniform_linear


class FourierKANLayer(nn.Module):
    """A learned Fourier series on every edge from an input i to an output j (equations 2 and 3).

        y[j] = bias[j] + sum over i, k of a[j, i, k] sin(k x[i]) + b[j, i, k] cos(k x[i])

    The sines and cosines do not depend on j, so the sum is a matrix product, and the largest
    tensor is (batch, in_features, 2 harmonics). `fundamental` multiplies every frequency k.
    """

    def __init__(
        self,
        in_features: int,
        out_features: int,
        harmonics: int = 270,
        bias: bool = True,
        fundamental: float = 1.0,
    ) -> None:
        super().__init__()
        self.harmonics, self.fundamental = harmonics, fundamental
        shape, deviation = (out_features, in_features, harmonics), (in_features * harmonics) ** -0.5
        self.a = nn.Parameter(torch.empty(shape).normal_(0, deviation))
        self.b = nn.Parameter(torch.empty(shape).normal_(0, deviation))
        self.bias = nn.Parameter(torch.zeros(out_features)) if bias else None

    def forward(self, x: Tensor) -> Tensor:
        coefficients = torch.cat([self.a, self.b], -1).flatten(1)
        return functional.linear(self.basis(x).flatten(-2), coefficients, self.bias)

    def basis(self, x: Tensor) -> Tensor:
        """(...) -> (..., 2 harmonics): every sin(k x), then every cos(k x)."""
        k = torch.arange(1, self.harmonics + 1, device=x.device)
        angles = self.fundamental * x[..., None] * k
        return torch.cat([angles.sin(), angles.cos()], -1)

    def term(self, i: int, basis: Tensor) -> Tensor:
        """What input i adds to the outputs, given its `basis`. The first term carries the bias.

        The layer is the sum of its terms, so on a grid it need only run once for each line.
        """
        coefficients = torch.cat([self.a[:, i], self.b[:, i]], -1)
        return functional.linear(basis, coefficients, self.bias if i == 0 else None)

    def extra_repr(self) -> str:
        return f"{self.a.shape[1]}, {self.a.shape[0]}, harmonics={self.harmonics}"


def gated(h: Tensor, frequency: float) -> Tensor:
    """The activation of the authors' code."""
    return (h + torch.tanh(frequency * h)) * torch.sigmoid(h)


def tanh(h: Tensor, frequency: float) -> Tensor:
    """Equation 4, as printed."""
    return torch.tanh(frequency * h)


def sine(h: Tensor, frequency: float) -> Tensor:
    return torch.sin(frequency * h)


ACTIVATIONS = {"gated": gated, "tanh": tanh, "sine": sine}


class FKAN(nn.Module):
    """A Fourier layer of `latent` outputs, LayerNorm, `hidden` layers and a linear output.

    `frequency` is the paper's omega_0. With `complex_output` the last layer is complex, as in
    equation 5, and so is the result. Without `layer_norm` a sine takes LayerNorm's place, as in
    the tiled FKAN.
    """

    def __init__(
        self,
        in_features: int,
        out_features: int,
        *,
        harmonics: int = 270,
        latent: int = 128,
        hidden: Sequence[int] = (256, 256, 256, 512),
        activation: str = "gated",
        frequency: float = 30.0,
        fundamental: float = 1.0,
        complex_output: bool = False,
        layer_norm: bool = True,
    ) -> None:
        super().__init__()
        if activation not in ACTIVATIONS:
            raise ValueError(f"activation is {activation!r}; choose from {', '.join(ACTIVATIONS)}.")
        self.activation: Callable[[Tensor, float], Tensor] = ACTIVATIONS[activation]
        self.frequency = frequency
        self.fourier = FourierKANLayer(in_features, latent, harmonics, fundamental=fundamental)
        self.norm = nn.LayerNorm(latent) if layer_norm else torch.sin
        widths = (latent, *hidden)
        self.hidden = nn.ModuleList(sine_linear(*pair, frequency) for pair in pairwise(widths))
        last = ComplexLinear if complex_output else uniform_linear
        self.output: nn.Module = last(widths[-1], out_features, math.sqrt(6 / latent) / frequency)

    def forward(self, x: Tensor) -> Tensor:
        return self.decode(self.fourier(x))

    def decode(self, latent: Tensor) -> Tensor:
        """Everything after the Fourier layer."""
        z = self.norm(latent)
        for layer in self.hidden:
            z = self.activation(layer(z), self.frequency)
        return self.output(z)
