"""FFN, from "Fourier Features Let Networks Learn High Frequency Functions in Low Dimensional
Domains"."""

import math

import torch
from torch import Tensor, nn


class PositionalEncoding(nn.Module):
    """x, sin(pi f x) and cos(pi f x), for `count` frequencies f in equal ratios up to `scale`."""

    def __init__(self, in_features: int, count: int, scale: float) -> None:
        super().__init__()
        self.count, self.ratio = count, scale ** (1 / max(count - 1, 1))
        self.out_features = in_features * (1 + 2 * count)

    def forward(self, x: Tensor) -> Tensor:
        frequencies = torch.pow(
            self.ratio, torch.arange(self.count, device=x.device, dtype=x.dtype)
        )
        angles = (math.pi * x[..., None] * frequencies).flatten(-2)
        return torch.cat([x, angles.sin(), angles.cos()], -1)


class GaussianEncoding(nn.Module):
    """sin(2 pi B x) and cos(2 pi B x). B is fixed: `count` normal rows of deviation `scale`."""

    frequencies: Tensor

    def __init__(self, in_features: int, count: int, scale: float) -> None:
        super().__init__()
        self.register_buffer("frequencies", torch.empty(count, in_features).normal_(0, scale))
        self.out_features = 2 * count

    def forward(self, x: Tensor) -> Tensor:
        angles = 2 * math.pi * x @ self.frequencies.T
        return torch.cat([angles.sin(), angles.cos()], -1)


ENCODINGS: dict[str, tuple[type[PositionalEncoding | GaussianEncoding], int, float]] = {
    "positional": (PositionalEncoding, 4, 8.0),
    "gaussian": (GaussianEncoding, 256, 10.0),
}
"""Each with its usual count of frequencies and their scale."""


class FFN(nn.Module):
    """A fixed Fourier encoding and a ReLU network. `hidden_layers` counts those after the first.

    By default the "positional" encoding has the 4 `frequencies` 1, 2, 4 and 8, and the "gaussian"
    one has 256 of deviation `scale` = 10.
    """

    def __init__(
        self,
        in_features: int,
        out_features: int,
        *,
        width: int = 256,
        hidden_layers: int = 7,
        encoding: str = "positional",
        frequencies: int | None = None,
        scale: float | None = None,
    ) -> None:
        super().__init__()
        if encoding not in ENCODINGS:
            raise ValueError(f"encoding is {encoding!r}; choose from {', '.join(ENCODINGS)}.")
        kind, usual_count, usual_scale = ENCODINGS[encoding]
        self.encoding = kind(in_features, frequencies or usual_count, scale or usual_scale)
        self.layers = nn.ModuleList([nn.Linear(self.encoding.out_features, width)])
        self.layers.extend(nn.Linear(width, width) for _ in range(hidden_layers))
        self.output = nn.Linear(width, out_features)

    def forward(self, x: Tensor) -> Tensor:
        x = self.encoding(x)
        for layer in self.layers:
            x = layer(x).relu()
        return self.output(x)
