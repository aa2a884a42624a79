"""First weights that make a pyramid a block DCT, which keeps the terms that are strongest in crops.

Each layer of the encoder goes from the terms of one block size to those of the next, and its mirror
in the decoder goes back. From random weights, a codec's faint terms are switched off by their cost
before they have learned what to carry. Principal components would mix terms of like strength, in
which edges are no longer sparse: that costs a codec 0.6 dB at first.
"""

from typing import NamedTuple

import numpy as np
import torch
from scipy.fft import dct, dctn, idctn
from scipy.linalg import block_diag
from torch import Tensor, nn
from torch.nn import functional

from undula.waves.model import PIXEL_DEVIATION, PIXEL_MEAN, HiddenWaves
from undula.waves.nn.entropy_model import Group
from undula.waves.nn.levels import step_size
from undula.waves.nn.plane_waves import WavePooling
from undula.waves.nn.pooling import LinearPooling, join_patches
from undula.waves.nn.pyramid import Blocks, Lapping

STRONGEST = 2.0
"""Stronger terms are scaled down to this deviation, or their weights' noise would hide the
faint ones."""
STEP, LOUDEST = 2.0, 4.0
"""What the blocks see at first: the size of a step, and the largest deviation."""
LAPPING_SCALE = 1.3
"""1 would be orthogonal. This makes the functions of synthesis smoother than those of analysis."""
RIDGE = 1e-3


class Terms(NamedTuple):
    images: Tensor
    """Orthonormal: (terms, 3, side, side). Any more than a block has values are zero."""
    deviations: Tensor

    @property
    def units(self) -> Tensor:
        """A feature is its term divided by this."""
        return (self.deviations / STRONGEST).clamp(min=1)


def _strongest(pixels: Tensor, side: int, count: int) -> Terms:
    blocks = _gathered(pixels, side).reshape(-1, 3, side, side).numpy()
    deviations = np.sqrt(np.square(dctn(blocks, axes=(1, 2, 3), norm="ortho")).mean(0).ravel())
    kept = np.argsort(-deviations, kind="stable")[:count]
    ones = np.zeros((count, len(deviations)), np.float32)
    ones[np.arange(len(kept)), kept] = 1
    images = idctn(ones.reshape(count, 3, side, side), axes=(1, 2, 3), norm="ortho")
    return Terms(torch.from_numpy(images), torch.from_numpy(ones @ deviations))


def _matrices(finer: Terms, terms: Terms) -> tuple[Tensor, Tensor]:
    """From a block's finer features to its own and back, both as (terms, finer terms, y, x)."""
    shares = functional.conv2d(terms.images, finer.images, stride=finer.images.shape[-1])
    ratios = (finer.units / terms.units[:, None])[..., None, None]
    return shares * ratios, shares / ratios


def _gathered(features: Tensor, side: int) -> Tensor:
    """(batch, rows, columns, inputs) as a convolution of this size and stride sees them."""
    return functional.pixel_unshuffle(features, side).movedim(1, -1).cpu()


def _set(layer: nn.Conv2d, matrix: Tensor, bias: Tensor | float = 0) -> None:
    """Its padding, through which cells overlap, starts at zero."""
    side, margin = layer.stride[0], int(layer.padding[0])
    kernel = matrix.reshape(layer.out_channels, -1, side, side)
    layer.weight.copy_(functional.pad(kernel, [margin] * 4))
    layer.get_parameter("bias").copy_(torch.as_tensor(bias))


@torch.no_grad()
def start_as_dct(model: HiddenWaves, crops: Tensor) -> None:
    """`crops` are (crops, 3, side, side) in [0, 1], of whole patches."""
    downs = [layer for layer in model.encoder.children() if isinstance(layer, nn.Conv2d)]
    first, *ups = [layer for layer in model.decoder.children() if isinstance(layer, nn.Conv2d)]
    pixels = ((crops - PIXEL_MEAN) / PIXEL_DEVIATION).float()
    terms = Terms(torch.eye(3, dtype=torch.float32)[..., None, None], torch.zeros(3).float())
    stages = []
    for side, down, up in zip((4, 8, 16), downs, reversed(ups), strict=True):
        analysis, synthesis = _matrices(terms, terms := _strongest(pixels, side, down.out_channels))
        _set(down, analysis)
        _set(up, synthesis.flatten(1).T)
        stages.append(terms)
    if model.config.has_levels:
        for network in (model.encoder, model.decoder):
            for layer in network.children():
                if isinstance(layer, Blocks):
                    _start_in_steps(layer, stages[0])
                if isinstance(layer, Lapping):
                    matrix = _lapping(stages[1], layer.axis)
                    matrix = matrix if network is model.encoder else matrix.inverse()
                    layer.change.copy_(matrix - torch.eye(len(matrix)))

    features, pooling = model.encoder(pixels), model.pooling
    if isinstance(pooling, WavePooling):
        kept = _strongest(pixels, 16, pooling.project.out_features)
        pooling.project.weight.copy_(_matrices(terms, kept)[0].flatten(1))
    elif isinstance(pooling, LinearPooling):
        kept = _strongest(pixels, model.config.patch, len(pooling.weight))
        pooling.weight.copy_(_matrices(terms, kept)[0].flatten(2).mT)
        if model.config.codec:
            _start_codec(model, kept)
        if model.config.budget:
            model.allocation.log_gains.copy_((kept.units / _step(0)).log())

    # The decoder's first layer undoes the waves, as well as least squares can.
    levels = torch.linspace(0, 1, len(crops)).to(crops) if model.config.has_levels else None
    maps = model.feature_maps(model.initial_conditions(crops, levels))
    maps = maps + (0 if model.positions is None else model.positions)
    inputs = _gathered(join_patches(maps), first.stride[0]).flatten(0, 2).double()
    mean, targets = inputs.mean(0), _gathered(features, 1).flatten(0, 2).double()
    gram = (inputs := inputs - mean).T @ inputs
    gram.diagonal().add_(RIDGE * gram.diagonal().mean() + 1e-6)
    matrix = torch.linalg.solve(gram, inputs.T @ targets).T
    _set(first, matrix, targets.mean(0) - matrix @ mean)


def _lapping(terms: Terms, axis: int) -> Tensor:
    """The pre-filter of a lapped DCT, on the features of two blocks side by side.

    See Tran, Liang and Tu, "Lapped Transform via Time-Domain Pre- and Post-Filtering".
    """
    same = np.eye(terms.images.shape[axis])
    second, fourth = (dct(same, kind, axis=0, norm="ortho") for kind in (2, 4))
    fourth[0] *= LAPPING_SCALE
    butterfly = np.block([[same, same[::-1]], [same[::-1], -same]])
    on_pixels = butterfly @ block_diag(same, np.flip(second.T @ fourth)) @ butterfly / 2
    pair = terms.images, torch.zeros_like(terms.images)
    images = torch.cat([torch.cat(pair, axis), torch.cat(pair[::-1], axis)]).movedim(axis, -1)
    filtered, units = images @ torch.from_numpy(on_pixels.T).float(), terms.units.repeat(2)
    unused = torch.diag(images.flatten(1).eq(0).all(1))
    return images.flatten(1) @ filtered.flatten(1).T * units / units[:, None] + unused


def _step(level: float) -> float:
    return step_size(level) / PIXEL_DEVIATION


def _start_in_steps(blocks: Blocks, found: Terms) -> None:
    """A term of many steps gets a larger unit, or it would hide the others from the blocks."""
    least, most = (
        (
            found.units / torch.hypot(torch.tensor(_step(level) / STEP), found.deviations / LOUDEST)
        ).log()
        for level in (0, 1)
    )
    blocks.log_gains.copy_(least)
    blocks.slopes.copy_(most - least)


def _start_codec(model: HiddenWaves, found: Terms) -> None:
    """One step size for all terms, the best at level 0, and scales to match."""
    step = _step(0)
    model.quantiser.log_gains.copy_((found.units / step).log())
    log_scales = (0.3 * found.deviations / step).clamp(min=1e-3).log()
    for group in model.entropy_model.groups:
        assert isinstance(group, Group)
        for each in group.passes:
            each.get_parameter("head.bias").chunk(2)[1].copy_(log_scales[group.channels])
