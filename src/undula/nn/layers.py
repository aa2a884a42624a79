"""Linear layers that several models share."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional


def uniform_linear(in_features: int, out_features: int, bound: float) -> nn.Linear:
    """Weights uniform within `bound`, and PyTorch's usual biases."""
    layer = nn.Linear(in_features, out_features)
    nn.init.uniform_(layer.weight, -bound, bound)
    return layer


def sine_linear(in_features: int, out_features: int, frequency: float) -> nn.Linear:
    """SIREN's rule: times `frequency`, its outputs have unit variance when its inputs are sines."""
    return uniform_linear(in_features, out_features, math.sqrt(6 / in_features) / frequency)


class Constant(nn.Module):
    """A bias alone."""

    def __init__(self, in_features: int, out_features: int) -> None:
        super().__init__()
        self.bias = nn.Parameter(torch.zeros(out_features))

    def forward(self, x: Tensor) -> Tensor:
        return self.bias + 0 * x[..., :1]  # The zero keeps derivatives by the points defined.


class ComplexLinear(nn.Module):
    """Wz + b with complex W and b, for a real or complex z.

    The last axis of `weight` and `bias` holds the real and the imaginary part. `Module.double()`
    passes over complex parameters and `Module.to(dtype)` drops their imaginary parts; pairs of
    reals survive both, and their gradients are the Wirtinger ones.
    """

    def __init__(self, in_features: int, out_features: int, bound: float | None = None) -> None:
        super().__init__()
        usual = 1 / math.sqrt(in_features)
        bound, shape = bound or usual, (out_features, in_features, 2)
        self.weight = nn.Parameter(torch.empty(shape).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.empty(out_features, 2).uniform_(-usual, usual))

    def forward(self, z: Tensor) -> Tensor:
        (a, b), (c, d) = self.weight.unbind(-1), self.bias.unbind(-1)
        if z.is_complex():
            z, a, b = torch.cat([z.real, z.imag], -1), torch.cat([a, -b], 1), torch.cat([b, a], 1)
        return torch.complex(functional.linear(z, a, c), functional.linear(z, b, d))
