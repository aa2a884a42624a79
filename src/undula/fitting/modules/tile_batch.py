"""Tiles with the same blueprint, trained as one batch by `vmap` with the tiled FKAN's SOAP."""

import copy
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import reduce

import numpy as np
import torch
from torch import Tensor
from torch.func import functional_call, vmap

from undula.fields.tiling import Span
from undula.fitting.modules.recipes import Recipe
from undula.fitting.tiles import OUTPUT_RATE
from undula.fitting.training_sets import BATCH, interpolate, lines_of
from undula.nn.modules import Blueprint
from undula.nn.soap import Soap

BETWEEN = 0.5
"""Points off the grid for each sample: the share that the tiled FKAN trains on."""
FIRST_LAYERS = ("fourier.", "layers.0.")


def tile_table(targets: np.ndarray, spans: Sequence[Span], rng: np.random.Generator) -> np.ndarray:
    """A tile's samples and some points between them, in random order.

    A row holds a point's local coordinates, its targets, its weight in the loss, and the tile's
    share in it, which is zero off the grid.
    """
    lines = lines_of(spans)
    fade = reduce(np.multiply.outer, [line.fade for line in lines])
    sampled = np.zeros(fade.shape, bool)
    sampled[tuple(line.on_samples for line in lines)] = True
    chosen = sampled | (rng.random(fade.shape) < BETWEEN * sampled.sum() / (~sampled).sum())
    at = tuple(rng.permutation(np.argwhere(chosen)).T)
    local = [line.local[index] for line, index in zip(lines, at, strict=True)]
    columns = *local, interpolate(targets, spans)[at], np.sqrt(fade[at]), fade[at] * sampled[at]
    return np.column_stack(columns).astype(np.float32)


class TileBatch:
    """The networks learn targets of about unit size. `weights` folds that scale back in."""

    def __init__(
        self,
        blueprint: Blueprint,
        recipe: Recipe,
        tables: Sequence[np.ndarray],
        rng: np.random.Generator,
        device: torch.device,
    ) -> None:
        self.blueprint, self.rng = blueprint, rng
        self.batches: Iterator[Tensor] = iter(())
        length = -(-max(map(len, tables)) // BATCH) * BATCH
        stacked = np.stack([np.resize(table, (length, table.shape[1])) for table in tables])
        for padded, table in zip(stacked, tables, strict=True):
            padded[len(table) :, -1] = 0
        self.table = torch.from_numpy(stacked).to(device)
        self.columns = [blueprint.axes, blueprint.components, 1, 1]
        targets = self.table.split(self.columns, -1)[1]
        self.mean = targets.mean(1, keepdim=True)
        self.spread = 1.4 * (targets - self.mean).square().mean((1, 2), keepdim=True).sqrt() + 1e-12
        targets.sub_(self.mean).div_(self.spread)

        states = [blueprint.build().state_dict() for _ in tables]
        self.state = {n: torch.stack([s[n] for s in states]).to(device) for n in blueprint.shapes}
        self.network = copy.deepcopy(blueprint.skeleton)  # `functional_call` is not thread-safe.
        # SOAP preconditions matrices, so a layer's weights and bias become one.
        self.layers = defaultdict(list)
        for name, _ in self.network.named_parameters():
            self.layers[name.rpartition(".")[0]].append(name)
        self.optimisers, self.rates = {}, {}
        for layer, names in self.layers.items():
            matrix = self._joined([self.state[name] for name in names])
            self.optimisers[layer] = Soap(matrix.zero_() if layer == "output" else matrix)
            first = f"{layer}.".startswith(FIRST_LAYERS)
            factor = OUTPUT_RATE if layer == "output" else recipe.first_rate if first else 1
            self.rates[layer] = recipe.rate * factor

    def step(self, pace: float) -> None:
        """One batch for each tile, at `pace` times the recipe's rates."""
        if (batch := next(self.batches, None)) is None:
            order = torch.from_numpy(self.rng.permutation(self.table.shape[1]))
            self.batches = iter(order.to(self.table.device).split(BATCH))
            batch = next(self.batches)
        points, targets, weights, _ = self.table.index_select(1, batch).split(self.columns, -1)
        matrices = [soap.weight.detach().requires_grad_() for soap in self.optimisers.values()]
        loss = ((self._outputs(matrices, points) - targets).square() * weights).sum() / 2
        gradients = torch.autograd.grad(loss, matrices)
        for (layer, soap), gradient in zip(self.optimisers.items(), gradients, strict=True):
            soap.step(gradient, pace * self.rates[layer])

    @torch.no_grad()
    def measure(self, rows: int | None = None) -> np.ndarray:
        """Each tile's error and flips (2, tiles), or an estimate from its first `rows`."""
        matrices, sums = [soap.weight for soap in self.optimisers.values()], []
        for part in self.table[:, :rows].split(BATCH, 1):
            points, targets, _, shares = part.split(self.columns, -1)
            found, wanted = (
                self.mean + self.spread * values
                for values in (self._outputs(matrices, points), targets)
            )
            faults = torch.stack([(found - wanted).square(), (found > 0) != (wanted > 0)])
            sums.append((faults * shares).sum((2, 3)))
        seen = self.table[:, :rows, -1].sum(1) / self.table[..., -1].sum(1)
        return (torch.stack(sums).sum(0) / seen.clamp(min=1e-9)).cpu().numpy()

    def weights(self) -> np.ndarray:
        """(tiles, parameters), in the stored order."""
        state = self._state([soap.weight for soap in self.optimisers.values()])
        state["output.weight"] = state["output.weight"] * self.spread
        state["output.bias"] = state["output.bias"] * self.spread[:, 0] + self.mean[:, 0]
        return torch.cat([state[n].flatten(1) for n in self.blueprint.shapes], 1).numpy(force=True)

    @staticmethod
    def _joined(tensors: Sequence[Tensor]) -> Tensor:
        return torch.cat([tensor.reshape(*tensor.shape[:2], -1) for tensor in tensors], 2)

    def _state(self, matrices: Sequence[Tensor]) -> dict[str, Tensor]:
        state = dict(self.state)
        for names, matrix in zip(self.layers.values(), matrices, strict=True):
            parts = matrix.split([state[name].shape[2:].numel() for name in names], 2)
            for name, part in zip(names, parts, strict=True):
                state[name] = part.reshape(state[name].shape)
        return state

    def _outputs(self, matrices: Sequence[Tensor], points: Tensor) -> Tensor:
        def one_tile(state: dict[str, Tensor], points: Tensor) -> Tensor:
            return functional_call(self.network, state, points, tie_weights=False)

        return vmap(one_tile)(self._state(matrices), points)
