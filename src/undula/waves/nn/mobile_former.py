"""The encoder of Table 7 (Chen et al. 2022, "Mobile-Former: Bridging MobileNet and Transformer").

A MobileNet on *features* (batch, channels, height, width) runs beside a transformer on six global
*tokens* (batch, 6, 192). In every block, light cross-attention joins them in both directions.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from undula.waves.nn.pooling import join_patches, split_patches

TOKENS, TOKEN_WIDTH = 6, 192
BRIDGE_HEADS, FORMER_HEADS = 2, 4
STEM_WIDTH, FINAL_WIDTH = 64, 2880
BLOCKS = (  # Table 7: expanded width, output width, stride
    (384, 112, 2),
    (336, 112, 1),
    (672, 192, 2),
    (576, 192, 1),
    (576, 192, 1),
    (1152, 352, 2),
    (1408, 352, 1),
    (1408, 352, 1),
    (2112, 480, 1),
    (2880, 480, 1),
    (2880, 480, 1),
)


def _pointwise(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Conv2d(inputs, outputs, 1, bias=False), nn.BatchNorm2d(outputs))


def _depthwise(inputs: int, outputs: int, stride: int = 1) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, 3, stride, padding=1, groups=inputs, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs))


def _attend(queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    """Attention without projections, on (batch, items, width)."""
    heads = (x.unflatten(2, (BRIDGE_HEADS, -1)).transpose(1, 2) for x in (queries, keys, values))
    return functional.scaled_dot_product_attention(*heads).transpose(1, 2).flatten(2)


class MobileToFormer(nn.Module):
    """The tokens read the raw features."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.query = nn.Linear(TOKEN_WIDTH, channels)
        self.output = nn.Linear(channels, TOKEN_WIDTH)
        self.norm = nn.LayerNorm(TOKEN_WIDTH)

    def forward(self, features: Tensor, tokens: Tensor) -> Tensor:
        places = features.flatten(2).mT
        return self.norm(tokens + self.output(_attend(self.query(tokens), places, places)))


class FormerToMobile(nn.Module):
    """The raw features read the tokens."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.key_value = nn.Linear(TOKEN_WIDTH, 2 * channels)

    def forward(self, features: Tensor, tokens: Tensor) -> Tensor:
        read = _attend(features.flatten(2).mT, *self.key_value(tokens).chunk(2, dim=-1))
        return features + read.mT.unflatten(2, features.shape[2:])


class DynamicReLU(nn.Module):
    """max(2a x, (2b - 1) x), with a and b for each channel from token 0. It starts near ReLU."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.slopes = nn.Sequential(
            nn.Linear(TOKEN_WIDTH, TOKEN_WIDTH // 4),
            nn.ReLU(),
            nn.Linear(TOKEN_WIDTH // 4, 2 * channels),
            nn.Hardsigmoid(),
        )

    def forward(self, features: Tensor, tokens: Tensor) -> Tensor:
        a, b = self.slopes(tokens[:, 0])[:, :, None, None].chunk(2, dim=1)
        return torch.maximum(2 * a * features, (2 * b - 1) * features)


class Mobile(nn.Module):
    """An inverted bottleneck. To downsample, it is two depthwise expansions, each with a 1x1."""

    def __init__(self, inputs: int, expanded: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.residual = stride == 1 and inputs == outputs
        if stride == 1:
            self.first, self.second = _pointwise(inputs, expanded), _depthwise(expanded, expanded)
        else:
            self.first = _depthwise(inputs, expanded, stride)
            self.second = _pointwise(expanded, inputs) + _depthwise(inputs, expanded)
        self.first_activation = DynamicReLU(expanded)
        self.second_activation = DynamicReLU(expanded)
        self.project = _pointwise(expanded, outputs)

    def forward(self, features: Tensor, tokens: Tensor) -> Tensor:
        hidden = self.first_activation(self.first(features), tokens)
        hidden = self.project(self.second_activation(self.second(hidden), tokens))
        return features + hidden if self.residual else hidden


class Block(nn.Module):
    def __init__(self, inputs: int, expanded: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.mobile_to_former = MobileToFormer(inputs)
        self.former = nn.TransformerEncoderLayer(
            TOKEN_WIDTH, FORMER_HEADS, 2 * TOKEN_WIDTH, 0.0, "gelu", batch_first=True
        )
        self.mobile = Mobile(inputs, expanded, outputs, stride)
        self.former_to_mobile = FormerToMobile(outputs)

    def forward(self, features: Tensor, tokens: Tensor) -> tuple[Tensor, Tensor]:
        tokens = self.former(self.mobile_to_former(features, tokens))
        return self.former_to_mobile(self.mobile(features, tokens), tokens), tokens


class MobileFormer(nn.Module):
    """(batch, 3, height, width) -> (batch, 2880, height / 16, width / 16).

    The tokens see everything they are given, so each patch is encoded apart from the others.
    """

    out_channels = FINAL_WIDTH
    reach = 0
    """Pixels beyond its own patch that a feature depends on."""

    def __init__(self, patch: int) -> None:
        super().__init__()
        self.patch = patch
        self.tokens = nn.Parameter(torch.randn(TOKENS, TOKEN_WIDTH))
        self.stem = nn.Sequential(
            nn.Conv2d(3, STEM_WIDTH, 3, stride=2, padding=1, bias=False),
            nn.BatchNorm2d(STEM_WIDTH),
            nn.Hardswish(),
            _depthwise(STEM_WIDTH, 2 * STEM_WIDTH),  # The lite bottleneck.
            nn.ReLU6(),
            _pointwise(2 * STEM_WIDTH, STEM_WIDTH),
        )
        inputs = (STEM_WIDTH, *(outputs for _, outputs, _ in BLOCKS))
        self.blocks = nn.ModuleList(
            Block(width, *block) for width, block in zip(inputs, BLOCKS, strict=False)
        )
        self.head = _pointwise(inputs[-1], FINAL_WIDTH).append(nn.Hardswish())

    def forward(self, images: Tensor) -> Tensor:
        patches = split_patches(images, self.patch)
        features = self.stem(patches.flatten(0, 2).permute(0, 3, 1, 2))
        tokens = self.tokens.expand(len(features), -1, -1)
        for block in self.blocks:
            features, tokens = block(features, tokens)
        features = self.head(features).permute(0, 2, 3, 1)
        return join_patches(features.unflatten(0, patches.shape[:3]))
