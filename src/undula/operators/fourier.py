"""Cartesian MRI, with one coil or several."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from undula.errors import UndulaError
from undula.operators.base import Operator, Setup, Shape, numbers

MOST_CALIBRATION, LEAST_CALIBRATION = 16, 2
"""How far from the centre of k-space the samples reach that give the coils' maps."""


class Fourier(Operator):
    """The centred, orthonormal Fourier transform, times a `mask` with an axis for each of its own.

    A mask with one axis marks an image's columns. With `maps` (coils, *axes), it gives each coil's
    k-space. Given several coils' measurements and no maps, `solve` estimates them from the fully
    sampled centre.
    """

    def __init__(self, mask: Any, maps: Any = None) -> None:
        self.mask = numbers(mask, "the mask") != 0
        self.maps = None if maps is None else numbers(maps, "the maps", "biufc")
        if not self.mask.ndim or not self.mask.any():
            raise UndulaError("The mask has no axes or is all zero; mark what was measured.")

    def shape_for(self, measurements: Shape) -> Shape:
        return measurements[-max(self.mask.ndim, 2) :] if self.maps is None else self.maps.shape[1:]

    def forward(self, samples: Tensor) -> Tensor:
        if self.mask.ndim == 1 < samples.ndim:
            return Fourier(self.mask[None], self.maps)(samples)
        shape, axes = samples.shape, [*range(-self.mask.ndim, 0)]
        if self.maps is not None and self.maps.shape[1:] != shape:
            raise UndulaError(
                f"The maps have shape {self.maps.shape} and the image {tuple(shape)}; "
                "give them as (coils, *image)."
            )
        if len(shape) < len(axes) or any(self.mask.shape[a] not in (1, shape[a]) for a in axes):
            raise UndulaError(
                f"The mask has shape {self.mask.shape} and the image {tuple(shape)}; "
                "give a mask of the image's shape."
            )
        if self.maps is not None:
            kind = torch.promote_types(samples.dtype, torch.complex64)
            samples = samples * torch.from_numpy(self.maps).to(samples.device, kind)
        spectrum = torch.fft.fftn(torch.fft.ifftshift(samples, axes), dim=axes, norm="ortho")
        return torch.fft.fftshift(spectrum, axes) * torch.from_numpy(self.mask).to(samples.device)

    def setup(self, measurements: np.ndarray, shape: Shape) -> Setup:
        if self.mask.ndim == 1 < len(shape):
            return Fourier(self.mask[None], self.maps).setup(measurements, shape)
        operator = self
        if self.maps is None and measurements.shape[1:] == shape:
            self(np.zeros(shape))  # A mask that does not fit is refused here.
            operator = Fourier(self.mask, coil_maps(np.nan_to_num(measurements), self.mask))
        return Setup(operator, measured=self.mask, is_complex=True)


def coil_maps(kspace: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Each coil's share of a smooth image, from the largest measured box about the centre."""
    if len(kspace) == 1:
        return np.ones(kspace.shape)
    shape, axes = kspace.shape[-mask.ndim :], tuple(range(-mask.ndim, 0))
    mask, middle, reach = (
        np.broadcast_to(mask, shape),
        np.array(shape) // 2,
        np.zeros(len(axes), int),
    )
    most = np.minimum(MOST_CALIBRATION, (np.array(shape) - 1) // 2)
    for step in np.tile(np.eye(len(axes), dtype=int), (MOST_CALIBRATION, 1)):
        wider = np.minimum(reach + step, most)
        if mask[*map(slice, middle - wider, middle + wider + 1)].all():
            reach = wider
    if (reach < np.minimum(LEAST_CALIBRATION, most)).any():
        raise UndulaError(
            "The centre of k-space is not fully sampled, so the coils' maps cannot be estimated; "
            "give the maps."
        )
    for axis, size, own in zip(axes, shape, reach, strict=True):
        window = np.cos(np.pi / 2 * ((np.arange(size) - size // 2) / (own + 1)).clip(-1, 1)) ** 2
        kspace = kspace * window.reshape(-1, *[1] * (-1 - axis))
    images = np.fft.fftshift(np.fft.ifftn(np.fft.ifftshift(kspace, axes), axes=axes), axes)
    return (images / np.maximum(np.linalg.norm(images, axis=0), 1e-300)).astype(np.complex64)
