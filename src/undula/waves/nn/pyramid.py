"""The bundled models' encoder and decoder: gated residual blocks at cells of 4, 8 and 16 pixels.

Both are linear maps with corrections that start at zero. A correction is computed from normalised
features, so its size is bounded by the weights whatever the image, and none can feed on another.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from undula.waves.config import ModelConfig


class NormalisedBlock(nn.Module):
    """A residual block whose 3x3 convolution gates half of its channels with the other half."""

    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.expand = nn.Conv2d(width, 2 * hidden, 3, padding=1)
        self.project = nn.Conv2d(hidden, width, 1, bias=False)
        nn.init.zeros_(self.project.weight)
        self.expand.get_parameter("bias").data[hidden:].add_(1)  # Open gates give a linear part.

    def forward(self, features: Tensor) -> Tensor:
        # With 1 under the root, faint features pass as they are and only strong ones shrink.
        scaled = functional.rms_norm(features.movedim(1, -1), features.shape[1:2], eps=1.0)
        values, gates = self.expand(scaled.movedim(-1, 1)).chunk(2, dim=1)
        return features + self.project(values * functional.silu(gates))


class Blocks(nn.Sequential):
    def __init__(self, count: int, width: int, hidden: int, levelled: bool) -> None:
        super().__init__(*(NormalisedBlock(width, hidden) for _ in range(count)))
        if levelled:
            self.log_gains = nn.Parameter(torch.zeros(width))
            """What turns each feature into steps, at the level 0."""
            self.slopes = nn.Parameter(torch.zeros(width))

    def forward(self, features: Tensor, levels: Tensor | None = None) -> Tensor:
        """The sum of the corrections is never kept in half precision."""
        features = features.float() if features.itemsize < 4 else features
        if levels is None:
            return super().forward(features)
        gains = (self.log_gains + self.slopes * levels[:, None]).exp()[..., None, None]
        return super().forward(features * gains) / gains


class Lapping(nn.Module):
    """Mixes the two cells on either side of each border between squares of 2x2 cells.

    Before a block transform, and undone after its inverse, that makes it a lapped transform.
    """

    def __init__(self, width: int, axis: int) -> None:
        super().__init__()
        self.axis, self.change = axis, nn.Parameter(torch.zeros(2 * width, 2 * width))

    def forward(self, features: Tensor) -> Tensor:
        cells = features.movedim(1, -1).movedim(self.axis - 1, 2)
        pairs = cells[:, :, 1:-1].unflatten(2, (cells.shape[2] // 2 - 1, 2)).flatten(3)
        changes = functional.linear(pairs, self.change).unflatten(3, (2, cells.shape[3]))
        changes = functional.pad(changes.flatten(2, 3), (0, 0, 1, 1))
        return features + changes.movedim(2, self.axis - 1).movedim(-1, 1)


class Pyramid(nn.Sequential):
    def forward(self, features: Tensor, levels: Tensor | None = None) -> Tensor:
        for layer in self:
            features = layer(features, levels) if isinstance(layer, Blocks) else layer(features)
        return features


def _widths(config: ModelConfig) -> tuple[int, int, int]:
    """Channels at cells of 4, 8 and 16 pixels. The last can hold those cells' share of a latent."""
    coarse = max(4 * config.width, config.paths * config.channels * 16**2 // config.patch**2)
    return config.width, coarse // 2, coarse


def _stages(config: ModelConfig, encoder: bool) -> list[list[Blocks]]:
    """Any blocks at cells of 4, 8 and 16 pixels.

    A model with levels has them all at the finest: training shuts the gates of its coarser ones.
    """
    third, width = math.ceil(config.blocks / 3), config.width
    if config.has_levels:
        return [[Blocks(third if encoder else config.blocks, width, width, True)], [], []]
    stages = zip((config.blocks // 2, config.blocks, third), _widths(config), strict=True)
    return [[Blocks(depth, channels, width, False)] for depth, channels in stages]


def _reach(stages: list[list[Blocks]]) -> int:
    """In pixels: each block sees one cell further."""
    return sum(len(blocks) * (4 << at) for at, stage in enumerate(stages) for blocks in stage)


class PyramidEncoder(Pyramid):
    """(batch, 3, height, width) -> (batch, out_channels, height / 16, width / 16)."""

    def __init__(self, config: ModelConfig) -> None:
        (fine, middle, coarse), widths = _stages(config, encoder=True), _widths(config)
        super().__init__(
            nn.PixelUnshuffle(4),
            nn.Conv2d(3 * 4 * 4, widths[0], 1),
            *fine,
            nn.Conv2d(widths[0], widths[1], 4, stride=2, padding=1),
            *middle,
            *(Lapping(widths[1], axis) for axis in (2, 3) if config.has_levels),
            nn.Conv2d(widths[1], widths[2], 2, stride=2),
            *coarse,
        )
        self.out_channels = widths[2]
        self.reach = _reach([fine, middle, coarse]) + 4 + 8 * config.has_levels
        """Pixels beyond its own that a feature depends on."""


class PyramidDecoder(Pyramid):
    """(batch, channels, rows, columns) -> (batch, 3, rows * cell, columns * cell).

    It mirrors the encoder, after a layer that gathers the map's cells in squares of 16 pixels.
    """

    def __init__(self, config: ModelConfig, channels: int) -> None:
        (fine, middle, coarse), widths = _stages(config, encoder=False), _widths(config)
        super().__init__(
            nn.Conv2d(channels, widths[2], 16 // config.cell, stride=16 // config.cell),
            *coarse,
            nn.Conv2d(widths[2], widths[1] * 2 * 2, 1),
            nn.PixelShuffle(2),
            *(Lapping(widths[1], axis) for axis in (3, 2) if config.has_levels),
            *middle,
            nn.Conv2d(widths[1], widths[0] * 2 * 2, 3, padding=1),
            nn.PixelShuffle(2),
            *fine,
            nn.Conv2d(widths[0], 3 * 4 * 4, 3, padding=1),
            nn.PixelShuffle(4),
        )
        self.reach = _reach([fine, middle, coarse]) + 12 + 8 * config.has_levels
        """Pixels beyond its own square that a cell of the map has an effect on."""
