"""The network of "Implicit Neural Representations with Fourier Kolmogorov-Arnold Networks".

Equation numbers are the paper's. Where its text and its authors' code differ, the defaults follow
the code: docs/paper.md lists each difference.
"""

import itertools
import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from undula.nn.layers import ComplexLinear, sine_linear, uniform_linear


class FourierKANLayer(nn.Module):
    """A learned Fourier series on every edge from an input i to an output j (equations 2 and 3).

        y[j] = bias[j] + sum over i, k of a[j, i, k] sin(k x[i]) + b[j, i, k] cos(k x[i])

    The sines and cosines do not depend on j, so the sum is a matrix product, and the largest
    tensor is (batch, in_features, harmonics). `fundamental` multiplies every frequency k.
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
        return _series(self._angles(x).flatten(-2), self.a.flatten(1), self.b.flatten(1), self.bias)

    def along(self, axis: int, x: Tensor) -> Tensor:
        """The term of one input, (...) -> (..., out_features). The first term carries the bias.

        The layer is the sum of its terms, so on a grid it need only run once for each line.
        """
        bias = self.bias if axis == 0 else None
        return _series(self._angles(x), self.a[:, axis], self.b[:, axis], bias)

    def _angles(self, x: Tensor) -> Tensor:
        k = torch.arange(1, self.harmonics + 1, device=x.device)
        return self.fundamental * x[..., None] * k

    def extra_repr(self) -> str:
        return f"{self.a.shape[1]}, {self.a.shape[0]}, harmonics={self.harmonics}"


def _series(angles: Tensor, a: Tensor, b: Tensor, bias: Tensor | None) -> Tensor:
    return functional.linear(angles.sin(), a, bias) + functional.linear(angles.cos(), b)


def gated(h: Tensor, frequency: float) -> Tensor:
    """(h + tanh(frequency h)) sigmoid(h), the activation of the authors' code."""
    # tanh(x) = 2 sigmoid(2x) - 1, and PyTorch's CPU sigmoid is several times as fast as its tanh.
    return h.add((2 * frequency * h).sigmoid_(), alpha=2).sub_(1) * h.sigmoid()


ACTIVATIONS: dict[str, Callable[[Tensor, float], Tensor]] = {
    "gated": gated,
    "tanh": lambda h, frequency: torch.tanh(frequency * h),  # Equation 4, as printed.
    "sine": lambda h, frequency: torch.sin(frequency * h),
}


class FKAN(nn.Module):
    """A Fourier layer of `latent` outputs, LayerNorm, `hidden` layers and a linear output.

    `frequency` is the paper's omega_0. With `complex_output` the last layer is complex, as in
    equation 5, and so is the result.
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
    ) -> None:
        super().__init__()
        if activation not in ACTIVATIONS:
            raise ValueError(f"activation is {activation!r}; choose from {', '.join(ACTIVATIONS)}.")
        self.activation, self.frequency = activation, frequency
        self.fourier = FourierKANLayer(in_features, latent, harmonics, fundamental=fundamental)
        self.norm = nn.LayerNorm(latent)
        widths = (latent, *hidden)
        self.hidden = nn.ModuleList(
            sine_linear(inputs, outputs, frequency)
            for inputs, outputs in itertools.pairwise(widths)
        )
        last = ComplexLinear if complex_output else uniform_linear
        self.output: nn.Module = last(widths[-1], out_features, math.sqrt(6 / latent) / frequency)

    def forward(self, x: Tensor) -> Tensor:
        return self.decode(self.fourier(x))

    def decode(self, latent: Tensor) -> Tensor:
        """Everything after the Fourier layer."""
        z = self.norm(latent)
        for layer in self.hidden:
            z = ACTIVATIONS[self.activation](layer(z), self.frequency)
        return self.output(z)
