"""The zones that suit a set of crops, by Lloyd's algorithm."""

from functools import partial

import torch
from torch import Tensor

from undula.waves.config import LEAST_BUDGET
from undula.waves.model import HiddenWaves
from undula.waves.nn.allocation import THRESHOLD

SHARES = 1 / 4, 1 / 2, 1, 2
"""Of the model's budget: those that the zones are fitted for, in turn."""
ROUNDS = 40
CHUNK = 16


@torch.no_grad()
def fit_zones(model: HiddenWaves, crops: Tensor) -> None:
    """Start from the model's own zones, and keep its smallest and largest.

    `crops` are (crops, 3, side, side), of whole patches.
    """
    allocation, parts, weights = model.allocation, [], []
    for turn, chunk in enumerate(crops.split(CHUNK)):
        budget = max(round(model.config.budget * SHARES[turn % len(SHARES)]), LEAST_BUDGET)
        find = partial(model.initial_conditions, chunk)
        values, _, levels = model.allocated(find, len(chunk), budget)
        parts.append(allocation.energies(values.flatten(1, 3), levels).flatten(0, 1) - THRESHOLD)
        # A step of error is a larger share of the whole where there are few numbers.
        weights.append(torch.full_like(parts[-1][:, :1], budget**-1.5))
    gains, weight, zones = torch.cat(parts), torch.cat(weights), allocation.zones
    gains[:, -1] = -1
    generator = torch.Generator().manual_seed(0)
    for turn in range(ROUNDS):
        worth, chosen = (gains @ zones[1:-1].T).topk(2)
        sums = torch.zeros_like(zones[1:-1]).index_add_(0, chosen[:, 0], gains * weight)
        used = sums.any(1)
        zones[1:-1][used] = (sums[used] > 0).to(zones)
        if turn < ROUNDS * 3 // 4:
            # The zones that would be missed least move to patches that are badly served.
            missed = torch.zeros_like(sums[:, 0]).index_add_(
                0, chosen[:, 0], (worth[:, 0] - worth[:, 1]) * weight[:, 0]
            )
            wanting = (gains.clamp(0).sum(1) - worth[:, 0]).clamp(0) * weight[:, 0] + 1e-20
            moved = missed.argsort()[: 8 - turn // 4]
            patches = torch.multinomial(wanting.cpu(), len(moved), True, generator=generator)
            zones[1:-1][moved] = (gains[patches] > 0).to(zones)
    order = zones.sum(1).argsort(stable=True)
    zones.copy_(zones[order])
    allocation.fill.copy_(allocation.fill[order])
