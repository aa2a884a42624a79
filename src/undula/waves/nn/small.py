"""The small preset's encoder and decoder.

Both are linear maps with residual corrections that start at zero. Training therefore finds the
best linear transform within seconds, and spends the rest of its time improving on it.
"""

from torch import Tensor, nn
from torch.nn import functional


class GatedBlock(nn.Module):
    """A residual block whose 3x3 convolution gates half of its channels with the other half."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.expand = nn.Conv2d(width, 2 * width, 3, padding=1)
        self.project = nn.Conv2d(width, width, 1, bias=False)
        nn.init.zeros_(self.project.weight)

    def forward(self, features: Tensor) -> Tensor:
        values, gates = self.expand(features).chunk(2, dim=1)
        return features + self.project(values * functional.silu(gates))


class SmallEncoder(nn.Sequential):
    """(batch, 3, height, width) -> (batch, out_channels, height / 8, width / 8)."""

    def __init__(self, width: int, blocks: int) -> None:
        super().__init__(
            nn.PixelUnshuffle(4),
            nn.Conv2d(3 * 4 * 4, width, 1),
            *(GatedBlock(width) for _ in range(blocks)),
            nn.Conv2d(width, 2 * width, 4, stride=2, padding=1),
            GatedBlock(2 * width),
        )
        self.out_channels = 2 * width
        self.reach = 4 * blocks + 12
        """Pixels beyond its own that a feature depends on."""


class SmallDecoder(nn.Sequential):
    """(batch, channels, rows, columns) -> (batch, 3, rows * cell, columns * cell)."""

    def __init__(self, channels: int, cell: int, width: int, blocks: int) -> None:
        super().__init__(
            nn.Conv2d(channels, width, 3, padding=1),
            *(GatedBlock(width) for _ in range(blocks)),
            nn.Conv2d(width, 3 * cell * cell, 3, padding=1),
            nn.PixelShuffle(cell),
        )
        self.reach = (blocks + 2) * cell
        """Pixels beyond its own that a cell of the map has an effect on."""
