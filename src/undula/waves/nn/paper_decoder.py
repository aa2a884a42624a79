"""The four decoders of Table 8."""

from torch import Tensor, nn
from torch.nn import functional

WIDTHS = {
    16: (512, 512, 256, 256, 256, 256, 128, 128, 128),
    8: (256, 256, 256, 256, 128, 128, 128),
    4: (256, 256, 128, 128, 128),
    2: (128, 128, 128),
}
"""For each enlargement, a column of Table 8: res-conv and up-conv blocks take turns."""


class ResConv(nn.Module):
    """Two 3x3 convolutions around a shortcut, which is a 1x1 convolution if the width changes."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.first = nn.Conv2d(inputs, outputs, 3, padding=1)
        self.second = nn.Conv2d(outputs, outputs, 3, padding=1)
        self.shortcut = nn.Identity() if inputs == outputs else nn.Conv2d(inputs, outputs, 1)

    def forward(self, features: Tensor) -> Tensor:
        return self.shortcut(features) + self.second(functional.relu(self.first(features)))


class UpConv(nn.Sequential):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(nn.Upsample(scale_factor=2), nn.Conv2d(inputs, outputs, 3, padding=1))


class PaperDecoder(nn.Sequential):
    """(batch, channels, rows, columns) -> (batch, 3, rows * cell, columns * cell)."""

    def __init__(self, channels: int, cell: int) -> None:
        widths = (channels, *WIDTHS[cell])
        super().__init__(
            *(
                (UpConv if index % 2 else ResConv)(*widths[index : index + 2])
                for index in range(len(widths) - 1)
            ),
            nn.Conv2d(widths[-1], 3, 3, padding=1),
        )
        # Two convolutions on cells, then three at each halving: 2 + 3/2 + 3/4 + ... < 5 cells.
        self.reach = 5 * cell
        """Pixels beyond its own that a cell of the map has an effect on."""
