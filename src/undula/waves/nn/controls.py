"""The paper's controls: a feature map made from the same latent, without waves.

Like `Finola`, each maps (patches, M, C) to (patches, size, size, channels).
"""

from torch import Tensor, nn

from undula.waves.nn.paper_decoder import ResConv, UpConv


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
