"""All of a tiled FKAN's samples as a PyTorch function, for losses that couple the tiles.

The fused kernel renders each tile's lattice, and takes a gradient by it back to the weights.
"""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from undula.fields.lattices import lane_split, lattice
from undula.fields.rendering import in_parallel
from undula.fields.tiled import TiledFKAN
from undula.kernels import fused
from undula.kernels.network import Points


def _window(model: TiledFKAN, tile: int) -> tuple[tuple[slice, ...], Points, np.ndarray]:
    """The samples that a tile reaches, the kernel's points for them, and its fade there."""
    spans = model.tiling[tile]
    lines = [np.array(span.samples, float) for span in spans]
    local = [span.local(line) for span, line in zip(spans, lines, strict=True)]
    fade = math.prod(span.fade(x) for span, x in zip(spans, np.ix_(*lines), strict=True))
    cuts = tuple(slice(span.samples.start, span.samples.stop) for span in spans)
    return cuts, lattice(local, lane_split(np.shape(fade))), np.array(fade, "f")[..., None]


class Lattice:
    """Call it with flat float32 weights, for the outputs (*shape, components)."""

    def __init__(self, model: TiledFKAN) -> None:
        self.model, self.windows = model, [_window(model, t) for t in range(len(model.tiling))]
        self.ends = np.cumsum([network.size for network in model.networks])[:-1]

    def __call__(self, weights: Tensor) -> Tensor:
        return _Outputs.apply(weights, self)

    def each_tile(self, work: Any, weights: Tensor) -> list[np.ndarray]:
        own = np.split(weights.numpy(force=True).copy(), self.ends)
        tiles = [*zip(self.model.networks, own, self.windows, strict=True)]
        return in_parallel(lambda t: work(t[0], t[1], *t[2]), tiles, torch.get_num_threads())


class _Outputs(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, weights: Tensor, tiles: Lattice) -> Tensor:
        def render(network: Any, own: np.ndarray, _: Any, points: Points, fade: Any) -> np.ndarray:
            return fused.evaluate(network, own, points).reshape(*fade.shape[:-1], -1) * fade

        context.save_for_backward(weights)
        context.tiles, model = tiles, tiles.model
        fused.evaluator()
        out = np.zeros((*model.tiling.shape, model.components), np.float32)
        for (cuts, *_), part in zip(tiles.windows, tiles.each_tile(render, weights), strict=True):
            out[cuts] += part
        return torch.from_numpy(out)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, given: Tensor) -> tuple[Tensor, None]:
        def pull(network: Any, own: np.ndarray, cuts: Any, points: Points, fade: Any) -> np.ndarray:
            faded = (array[cuts] * fade).reshape(points.rows.shape[1], points.lanes.shape[1], -1)
            return fused.gradient(network, own, points, faded)

        array = given.numpy(force=True)
        fused.differentiator()
        found = context.tiles.each_tile(pull, *context.saved_tensors)
        return torch.from_numpy(np.concatenate(found)), None
