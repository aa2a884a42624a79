"""Initial conditions in few bytes: a linear transform, one step of rounding, and entropy coding.

The transform makes an error in any direction equally harmful to the decoded image, and then takes
the principal components of the patches. What is stored is whole numbers, whose product is exact.

The array `coded latent` holds two matrices (fields.coded), the basis and then the counts. Version 1
has them packed in `coded`.
"""

import math
from bisect import bisect_left
from collections.abc import Callable, Mapping
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from undula.errors import UndulaError
from undula.fields.coded import decode_matrices, encode_matrices
from undula.storage.packing import read_packed
from undula.waves.model import HiddenWaves

SIDE = 16
"""In patches, of the centre of the image from which the decoder's sensitivity is measured."""
BASIS_LEVELS = 24
"""Of a direction's largest entry."""
LARGEST = float(np.finfo(np.float16).max)


class Coded(NamedTuple):
    """The latent of a patch is mean + (counts * steps) @ basis."""

    counts: np.ndarray
    """(directions, patches)"""
    basis: np.ndarray
    """(directions, numbers in a patch), whole numbers."""
    steps: np.ndarray
    mean: np.ndarray
    """float16, both."""

    def latent(self, shape: tuple[int, ...]) -> np.ndarray:
        flat = self.mean + (self.counts.T * self.steps.astype(float)) @ self.basis
        return flat.reshape(shape).clip(-LARGEST, LARGEST).astype(np.float16)

    def arrays(self) -> dict[str, np.ndarray]:
        coded = np.frombuffer(encode_matrices([self.basis, self.counts]), np.uint8)
        return {"coded latent": coded, "steps": self.steps, "mean": self.mean}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray], patches: int, numbers: int) -> Self:
        (directions,) = arrays["steps"].shape
        if arrays["mean"].shape != (numbers,) or directions > min(patches, numbers):
            raise ValueError("its directions do not match its initial conditions")
        shapes = [(directions, numbers), (directions, patches)]
        if "coded" in arrays:
            groups = np.array([directions * numbers, *[patches] * directions])
            whole = read_packed(arrays["coded"], groups, np.float64)[:]
            basis, counts = map(np.reshape, np.split(whole, groups[:1]), shapes)
        else:
            basis, counts = decode_matrices(arrays["coded latent"].tobytes(), shapes)
        return cls(counts, basis, arrays["steps"], arrays["mean"])


def compress(
    model: HiddenWaves, latent: Tensor, size: int, file_size: Callable[[Coded], int]
) -> Coded:
    """The finest coding of (rows, columns, M, C) whose file has at most `size` bytes."""
    flat = latent.flatten(0, 1).flatten(1).double().numpy()
    mean = flat.mean(0).astype(np.float16)
    values, vectors = np.linalg.eigh(_sensitivity(model, latent))
    root = vectors * np.sqrt(values.clip(1e-6 * values[-1] + 1e-30))
    whitened = (flat - mean) @ root
    energies, components = np.linalg.eigh(whitened.T @ whitened)
    directions = components.T[::-1] @ np.linalg.inv(root)
    lengths = np.abs(directions).max(1) / BASIS_LEVELS
    basis = np.rint(directions / lengths[:, None])

    def coded(step: float, count: int) -> Coded:
        steps = (step * lengths[:count]).clip(1e-7, 6e4).astype(np.float16)
        exact = np.linalg.lstsq((steps[:, None] * basis[:count] @ root).T, whitened.T)[0]
        # Rounding a little towards zero saves more bits than it adds error.
        counts = np.trunc(exact + 0.42 * np.sign(exact)).clip(-1e9, 1e9)
        return Coded(counts, basis[:count], steps, mean)

    def error(candidate: Coded) -> float:
        return float(np.square((candidate.latent(flat.shape) - flat) @ root).sum())

    best = coded(1, 0)
    if (least := file_size(best)) > size:
        raise UndulaError(f"size is {size:,} bytes; this image needs at least {least}.")
    # Each direction costs its row of the basis, so the weak ones may not be worth having.
    steps = (2 * math.sqrt(energies[-1]) + 1e-30) * np.logspace(-20, 0, 2**16, base=2)
    for count in np.unique(np.geomspace(1, min(flat.shape), 14).round().astype(int)):
        at = bisect_left(steps, True, key=lambda step: file_size(coded(step, count)) <= size)
        best = min(best, coded(steps[at], count), key=error) if at < len(steps) else best
    return best


def _sensitivity(model: HiddenWaves, latent: Tensor) -> np.ndarray:
    """The matrix whose quadratic form turns a patch's error into the image's squared error."""
    rows, columns = (slice(max(n - SIDE, 0) // 2, (n + SIDE) // 2) for n in latent.shape[:2])
    centre = latent[None, rows, columns].float().to(model.device).requires_grad_()
    generator = torch.Generator().manual_seed(0)
    gradients: list[Tensor] = []
    with torch.enable_grad(), model.evaluating():
        image = model.decode(centre)
        for _ in range(max(4, math.ceil(16 * centre[0, 0, 0].numel() / centre.shape[:3].numel()))):
            noise = torch.randn(image.shape, generator=generator).to(image)
            gradients += torch.autograd.grad(image, centre, noise, retain_graph=True)
    samples = torch.cat(gradients).flatten(0, 2).flatten(1).cpu().double().numpy()
    samples = np.nan_to_num(samples, posinf=0, neginf=0)  # Where the decoder overflows.
    return samples.T @ samples / len(samples)
