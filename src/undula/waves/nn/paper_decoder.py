"""The four decoders of Table 8, and the paper's controls, which make a map without waves.

Like `Finola`, a control maps (patches, M, C) to (patches, size, size, channels).
"""

from itertools import cycle, pairwise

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
        blocks = zip(cycle([ResConv, UpConv]), pairwise(widths))
        super().__init__(*(block(*pair) for block, pair in blocks))
        self.append(nn.Conv2d(widths[-1], 3, 3, padding=1))
        # Two convolutions on cells, then three at each halving: 2 + 3/2 + 3/4 + ... < 5 cells.
        self.reach = 5 * cell
        """Pixels beyond its own that a cell of the map has an effect on."""


class Repetition(nn.Module):
    """The whole latent in every cell (Table 10b). The model adds a position embedding."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.size = size

    def forward(self, latent: Tensor) -> Tensor:
        return latent.flatten(1)[:, None, None].expand(-1, self.size, self.size, -1)


class Upsampling(nn.Module):
    """The convolutional autoencoder of Table 2: the latent is a 2x2 map, doubled until it fits.

    The paper does not give its layers. These are the blocks of Table 8, continued downwards.
    """

    def __init__(self, numbers: int, size: int, width: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(nn.Conv2d(numbers // 4, width, 3, padding=1))
        for _ in range(size.bit_length() - 2):
            self.layers.extend([ResConv(width, width), UpConv(width, width)])

    def forward(self, latent: Tensor) -> Tensor:
        seed = latent.reshape(len(latent), 2, 2, -1).permute(0, 3, 1, 2)
        return self.layers(seed).permute(0, 2, 3, 1)
