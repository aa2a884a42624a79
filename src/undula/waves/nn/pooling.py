"""From an encoder's features to initial conditions, patch by patch."""

from torch import Tensor, nn

from undula.waves.nn.weights import normal


def split_patches(grid: Tensor, side: int) -> Tensor:
    """(batch, C, rows * side, columns * side) -> (batch, rows, columns, side, side, C)."""
    return grid.unflatten(2, (-1, side)).unflatten(4, (-1, side)).permute(0, 2, 4, 3, 5, 1)


def join_patches(patches: Tensor) -> Tensor:
    """The inverse of `split_patches`. The result is laid out channels-last."""
    return patches.transpose(2, 3).flatten(3, 4).flatten(1, 2).permute(0, 3, 1, 2)


class LinearPooling(nn.Module):
    """One linear map of a whole patch: (patches, places, features) -> (patches, M, C)."""

    def __init__(self, features: int, places: int, paths: int, channels: int) -> None:
        super().__init__()
        size = paths * channels
        self.weight = normal(size, places, features, deviation=(places * features) ** -0.5)
        # Normalisation is singular at zero. Around an offset of unit size, waves are nearly linear.
        self.offset = normal(paths, channels)

    def forward(self, features: Tensor) -> Tensor:
        pooled = features.flatten(1) @ self.weight.flatten(1).T
        return pooled.unflatten(1, self.offset.shape) + self.offset


class AttentionPooling(nn.Module):
    """M learned queries attend to the features: (patches, places, features) -> (patches, M, C)."""

    def __init__(self, features: int, places: int, paths: int, channels: int) -> None:
        super().__init__()
        heads = max(count for count in range(1, 17) if channels % count == 0)
        self.queries = normal(paths, channels)
        # Attention ignores order, and an image cannot be rebuilt without knowing what lay where.
        self.positions = normal(places, features, deviation=0.2)
        self.attention = nn.MultiheadAttention(
            channels, heads, kdim=features, vdim=features, batch_first=True
        )

    def forward(self, features: Tensor) -> Tensor:
        features = features + self.positions
        queries = self.queries.expand(len(features), -1, -1)
        return queries + self.attention(queries, features, features, need_weights=False)[0]
