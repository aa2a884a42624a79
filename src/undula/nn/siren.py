"""SIREN, from "Implicit Neural Representations with Periodic Activation Functions"."""

import torch
from torch import Tensor, nn

from undula.nn.layers import sine_linear, uniform_linear


class SIREN(nn.Module):
    """Layers sin(frequency (Wx + b)), then a linear one.

    `hidden_layers` counts those after the first. `first_frequency` is the first layer's, and sets
    the finest detail that the network learns readily.
    """

    def __init__(
        self,
        in_features: int,
        out_features: int,
        *,
        width: int = 512,
        hidden_layers: int = 2,
        first_frequency: float = 30.0,
        frequency: float = 30.0,
    ) -> None:
        super().__init__()
        self.frequencies = [first_frequency] + [frequency] * hidden_layers
        self.layers = nn.ModuleList([uniform_linear(in_features, width, 1 / in_features)])
        self.layers.extend(sine_linear(width, width, frequency) for _ in range(hidden_layers))
        self.output = sine_linear(width, out_features, frequency)

    def forward(self, x: Tensor) -> Tensor:
        for layer, frequency in zip(self.layers, self.frequencies, strict=True):
            x = torch.sin(frequency * layer(x))
        return self.output(x)
