"""The peer that a user would pick: a multiresolution hash grid with a small network, in PyTorch.

It follows "Instant Neural Graphics Primitives with a Multiresolution Hash Encoding". Each pixel's
corners and weights are worked out once, off the clock, as is scoring. To search its settings on a
photograph that is not in the benchmark:

    python benchmarks/hash_grid.py
"""

import time
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import torch
from skimage import data
from torch import Tensor, nn
from torch.nn import functional

from undula.fields.metrics import psnr
from undula.runtime.threads import LinearAsConvolution


@dataclass(frozen=True)
class Settings:
    levels: int = 4
    features: int = 8
    coarsest: int = 16
    """The coarsest level's spacing, in pixels."""
    finest: float = 1.0
    width: int = 64
    depth: int = 1
    batch: int = 4096
    rate: float = 0.02


class _Lookup(torch.autograd.Function):
    """A weighted sum of rows. Its own backward pass is several times faster than autograd's."""

    @staticmethod
    def forward(context, table: Tensor, corners: Tensor, weights: Tensor) -> Tensor:
        context.saved = len(table), corners, weights
        return functional.embedding_bag(corners, table, mode="sum", per_sample_weights=weights)

    @staticmethod
    def backward(context, gradient: Tensor) -> tuple[Tensor, None, None]:
        rows, corners, weights = context.saved
        columns = [
            gradient.new_zeros(rows).scatter_add_(
                0, corners.ravel(), (weights * part[:, None]).ravel()
            )
            for part in gradient.T
        ]
        return torch.stack(columns, 1), None, None


def _encoding(shape: tuple[int, ...], entries: int, settings: Settings) -> tuple[Tensor, Tensor]:
    """Table rows and their weights, as (pixels, levels, 4). Coarse levels are dense."""
    points, corners, weights, used = np.indices(shape).reshape(2, -1), [], [], 0
    spacings = np.geomspace(settings.coarsest, settings.finest, settings.levels)
    for level, spacing in enumerate(spacings):
        below, share = np.divmod(points / spacing, 1)
        y, x = below.astype(np.int64)[:, :, None] + np.array([[0, 0, 1, 1], [0, 1, 0, 1]])[:, None]
        dense, room = (y.max() + 1) * (x.max() + 1), (entries - used) // (settings.levels - level)
        corners.append(
            used + (y * (x.max() + 1) + x if dense <= room else (x ^ y * 2_654_435_761) % room)
        )
        weights.append(np.einsum("in,jn->nij", *([1 - s, s] for s in share)).reshape(-1, 4))
        used += min(dense, room)
    return torch.tensor(np.stack(corners, 1)), torch.tensor(np.stack(weights, 1)).float()


def train(
    image: np.ndarray, parameters: int, seconds: float, settings: Settings = Settings()
) -> float:
    """The PSNR after so many seconds, over which the rate falls to zero."""
    torch.manual_seed(0)
    widths = [settings.levels * settings.features, *[settings.width] * settings.depth]
    hidden = [m for pair in pairwise(widths) for m in (nn.Linear(*pair), nn.ReLU(True))]
    network = nn.Sequential(*hidden, nn.Linear(settings.width, 3))
    entries = (parameters - sum(p.numel() for p in network.parameters())) // settings.features
    corners, weights = _encoding(image.shape[:2], entries, settings)
    table = torch.empty(entries, settings.features).uniform_(-1e-4, 1e-4).requires_grad_()
    targets = torch.tensor(image).flatten(0, 1) / 255 - 0.5
    optimiser = torch.optim.Adam(
        [table, *network.parameters()], betas=(0.9, 0.99), eps=1e-15, fused=True
    )

    def predict(picks: Tensor) -> Tensor:
        rows = (part.index_select(0, picks).view(-1, 4) for part in (corners, weights))
        with LinearAsConvolution():
            return network(_Lookup.apply(table, *rows).view(len(picks), -1))

    start, done = time.perf_counter(), 0.0
    while done < 1:
        for picks in torch.randperm(len(targets)).split(settings.batch):
            if (done := (time.perf_counter() - start) / seconds) >= 1:
                break
            optimiser.param_groups[0]["lr"] = settings.rate * min(1, 2 * (1 - done))
            optimiser.zero_grad()
            functional.mse_loss(predict(picks), targets.index_select(0, picks)).backward()
            optimiser.step()
    with torch.no_grad():
        values = torch.cat([predict(picks) for picks in torch.arange(len(targets)).split(1 << 15)])
    return psnr(
        image, ((values + 0.5) * 255).round().clamp(0, 255).byte().view(image.shape).numpy()
    )


if __name__ == "__main__":
    photo, best = data.coffee(), Settings()
    budget = round(1.11 * photo[..., 0].size)  # As on Kodak.
    record = train(photo, budget, 4, best)
    print(best, f"{record:.2f} dB")
    choices = {
        "finest": (1.4,),
        "levels": (3, 5, 6),
        "features": (2, 4),
        "coarsest": (8, 40),
        "rate": (0.01, 0.04),
        "batch": (2048, 8192),
        "width": (128,),
        "depth": (2,),
    }
    for name, values in choices.items():
        for value in values:
            score = train(photo, budget, 4, trial := replace(best, **{name: value}))
            print(name, value, f"{score:.2f} dB", flush=True)
            best, record = (trial, score) if score > record else (best, record)
    print(best, f"{record:.2f} dB")
