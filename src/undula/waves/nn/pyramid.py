"""The bundled models' encoder and decoder: gated residual blocks at cells of 4, 8 and 16 pixels.

Both are linear maps with corrections that start at zero. A correction is computed from normalised
features, so its size is bounded by the weights whatever the image, and none can feed on another.
"""

import math

from torch import Tensor, nn
from torch.nn import functional


class NormalisedBlock(nn.Module):
    """A residual block whose 3x3 convolution gates half of its channels with the other half."""

    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.expand = nn.Conv2d(width, 2 * hidden, 3, padding=1)
        self.project = nn.Conv2d(hidden, width, 1, bias=False)
        nn.init.zeros_(self.project.weight)

    def forward(self, features: Tensor) -> Tensor:
        # With 1 under the root, faint features pass as they are and only strong ones shrink.
        scaled = functional.rms_norm(features.movedim(1, -1), features.shape[1:2], eps=1.0)
        values, gates = self.expand(scaled.movedim(-1, 1)).chunk(2, dim=1)
        return features + self.project(values * functional.silu(gates))


class Blocks(nn.Sequential):
    def __init__(self, count: int, width: int, hidden: int) -> None:
        super().__init__(*(NormalisedBlock(width, hidden) for _ in range(count)))

    def forward(self, features: Tensor) -> Tensor:
        """The sum of the corrections is never kept in half precision."""
        return super().forward(features.float() if features.itemsize < 4 else features)


def _depths(blocks: int) -> tuple[int, int, int]:
    """Blocks at cells of 4, 8 and 16 pixels."""
    return blocks // 2, blocks, math.ceil(blocks / 3)


class PyramidEncoder(nn.Sequential):
    """(batch, 3, height, width) -> (batch, out_channels, height / 16, width / 16)."""

    def __init__(self, width: int, blocks: int) -> None:
        fine, middle, coarse = _depths(blocks)
        super().__init__(
            nn.PixelUnshuffle(4),
            nn.Conv2d(3 * 4 * 4, width, 1),
            Blocks(fine, width, width),
            nn.Conv2d(width, 2 * width, 4, stride=2, padding=1),
            Blocks(middle, 2 * width, width),
            nn.Conv2d(2 * width, 4 * width, 2, stride=2),
            Blocks(coarse, 4 * width, width),
        )
        self.out_channels = 4 * width
        self.reach = 4 * (fine + 1) + 8 * middle + 16 * coarse
        """Pixels beyond its own that a feature depends on."""


class PyramidDecoder(nn.Sequential):
    """(batch, channels, rows, columns) -> (batch, 3, rows * cell, columns * cell).

    It mirrors the encoder, after a layer that gathers the map's cells in squares of 16 pixels.
    """

    def __init__(self, channels: int, cell: int, width: int, blocks: int) -> None:
        fine, middle, coarse = _depths(blocks)
        super().__init__(
            nn.Conv2d(channels, 4 * width, 16 // cell, stride=16 // cell),
            Blocks(coarse, 4 * width, width),
            nn.Conv2d(4 * width, 2 * width * 2 * 2, 1),
            nn.PixelShuffle(2),
            Blocks(middle, 2 * width, width),
            nn.Conv2d(2 * width, width * 2 * 2, 3, padding=1),
            nn.PixelShuffle(2),
            Blocks(fine, width, width),
            nn.Conv2d(width, 3 * 4 * 4, 3, padding=1),
            nn.PixelShuffle(4),
        )
        self.reach = 16 * coarse + 8 * (middle + 1) + 4 * (fine + 1)
        """Pixels beyond its own square that a cell of the map has an effect on."""
