"""Parallel-beam tomography."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from undula.errors import UndulaError
from undula.fields.rendering import in_parallel
from undula.kernels.projection import projector
from undula.operators.base import Operator, Setup, Shape, extremes, numbers

SHARES = 8
"""Into which a slice's views are cut. It is fixed, so that the threads change no sum."""


class Radon(Operator):
    """As `skimage.transform.radon(circle=True)`: (..., n, n) -> (..., n detectors, angles).

    Angles are in degrees. The image's pixel (n // 2, n // 2) is on the axis of rotation, which
    projects to the detector `center`: by default n // 2. Leading axes hold slices.
    """

    def __init__(self, angles: Any, center: float | None = None) -> None:
        self.angles = numbers(angles, "the angles").astype(float).ravel()
        self.center = None if center is None else float(numbers(center, "center"))

    def shape_for(self, measurements: Shape) -> Shape:
        if len(measurements) < 2 or measurements[-1] != len(self.angles):
            raise UndulaError(
                f"The sinogram has shape {measurements} for {len(self.angles)} angles; "
                "give it as (detectors, angles), or (slices, detectors, angles)."
            )
        return *measurements[:-1], measurements[-2]

    def forward(self, samples: Tensor) -> Tensor:
        if samples.ndim < 2 or samples.shape[-1] != samples.shape[-2] or samples.is_complex():
            raise UndulaError(
                f"The image is {samples.dtype} of shape {tuple(samples.shape)}; "
                "give real, square slices in the last two axes."
            )
        return _Projection.apply(samples, self, samples.shape[-1], samples.shape[-1], False)

    def setup(self, measurements: np.ndarray, shape: Shape) -> Setup:
        if shape != (expected := self.shape_for(measurements.shape)):
            raise UndulaError(f"The sinogram is of slices of shape {expected}; give that shape.")
        if len(self.angles) >= 8 and 2.5 < np.ptp(self.angles) <= 2 * math.pi:
            raise UndulaError(
                f"The angles span {np.ptp(self.angles):.2f}, as radians would; give degrees."
            )
        if self.center is not None and not 0 <= self.center <= shape[-1] - 1:
            raise UndulaError(
                f"center is {self.center:g}; give a detector from 0 to {shape[-1] - 1}."
            )
        margin = shape[-1] // 4 * _is_truncated(measurements)
        size = shape[-1] + 2 * margin
        return Setup(
            lambda wide: _Projection.apply(wide, self, size, shape[-1], False),
            [(0, 0)] * (len(shape) - 2) + [(margin, margin)] * 2,
            measured=~_zingers(measurements),
            support=np.hypot(*np.indices((size, size)) - size // 2) <= size // 2,
        )

    def project(self, given: np.ndarray, size: int, detectors: int, back: bool) -> np.ndarray:
        """From slices (n, size, size) to views (n, angles, detectors), or by the adjoint, back."""
        center = detectors // 2 if self.center is None else self.center
        reach = math.ceil(math.hypot(size / 2, max(center, detectors - center))) + 2
        sine, cosine = np.sin(np.deg2rad(self.angles)), np.cos(np.deg2rad(self.angles))
        along, across = np.c_[cosine, sine], np.c_[-sine, cosine]
        rays = np.c_[reach - size // 2 * along - center * across, along, across].astype("f")
        inside = (slice(reach - size // 2, reach - size // 2 + size),) * 2
        cuts = [slice(*(len(rays) * k // SHARES for k in (n, n + 1))) for n in range(SHARES)]
        kernel, threads = projector(), torch.get_num_threads()

        def blank() -> np.ndarray:
            return np.zeros((2 * reach + 1,) * 2, np.float32)

        def to_views(pixels: np.ndarray) -> np.ndarray:
            image, views = blank(), np.zeros((len(rays), detectors), np.float32)
            image[inside] = pixels
            in_parallel(
                lambda cut: kernel(image, views[cut], rays[cut], size, False), cuts, threads
            )
            return views

        def to_image(views: np.ndarray) -> np.ndarray:
            def part(cut: slice) -> np.ndarray:
                kernel(image := blank(), np.array(views[cut], order="C"), rays[cut], size, True)
                return image[inside]

            return np.sum(in_parallel(part, cuts, threads), 0)

        return np.stack([*map(to_image if back else to_views, given)])


def _zingers(sinogram: np.ndarray) -> np.ndarray:
    """Extreme values in only a few of a slice's views. A dense speck would show in them all."""
    found = extremes(sinogram)
    return found & (found.any(-2, keepdims=True).mean(-1, keepdims=True) < 0.25)


def _mean_slice(sinogram: np.ndarray) -> np.ndarray:
    known = np.where(_zingers(sinogram), 0, np.nan_to_num(sinogram))
    return known.reshape(-1, *sinogram.shape[-2:]).mean(0, float)


def _is_truncated(sinogram: np.ndarray) -> bool:
    """Whether the object reaches past the detectors. Even one that fills the circle does not."""
    profile = abs(_mean_slice(sinogram).mean(1))
    return bool(profile[[0, -1]].max() > 0.3 * profile.max())


def find_center(sinogram: np.ndarray, angles: Any) -> float:
    """The detector on the axis: the views' centres of mass swing about it as a sine does.

    It is the middle one, unless the evidence is against that.
    """
    views = _mean_slice(sinogram)
    (size, count), turns = views.shape, np.deg2rad(angles)
    if _is_truncated(sinogram):
        raise UndulaError(
            "The object is wider than the detector, so the axis cannot be found; give its center."
        )
    edge = max(size // 50, 1)
    views -= min(views[:edge].mean(), views[-edge:].mean())  # A beam that drifted leaves air grey.
    with np.errstate(all="ignore"):
        centres = np.arange(size) @ views / views.sum(0)
    basis = np.c_[np.ones(count), np.cos(turns), np.sin(turns)]
    if count < 6 or not np.isfinite(centres).all() or np.linalg.matrix_rank(basis) < 3:
        return size // 2
    terms = np.linalg.lstsq(basis, centres)[0]
    doubt = np.std(centres - basis @ terms, ddof=3) * np.linalg.norm(np.linalg.pinv(basis)[0])
    return float(terms[0]) if abs(terms[0] - size // 2) > max(4 * doubt, 0.05) else size // 2


class _Projection(torch.autograd.Function):
    @staticmethod
    def forward(*inputs: Any) -> Tensor:
        given, radon, size, detectors, back = inputs
        flat = given.float().numpy(force=True).reshape(-1, *given.shape[-2:])
        found = torch.from_numpy(radon.project(flat.mT if back else flat, size, detectors, back))
        found = found.reshape(*given.shape[:-2], *found.shape[1:])
        return (found if back else found.mT).contiguous().to(given)

    @staticmethod
    def setup_context(context: Any, inputs: Any, output: Tensor) -> None:
        context.terms = inputs[1:]

    @staticmethod
    def backward(context: Any, given: Tensor) -> tuple[Tensor | None, ...]:
        *terms, back = context.terms
        return _Projection.apply(given, *terms, not back), None, None, None, None
