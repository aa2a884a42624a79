"""The data term: how far an estimate's measurements lie from the real ones, and closing that gap.

An *estimate* is float32 (components, *axes), and includes the operator's margins. Measurements are
float32 (..., parts), with one part or, if complex, two. They are zero where none was taken.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from undula.errors import UndulaError
from undula.fitting.inverse.noise import usual_values
from undula.operators.base import Setup
from undula.signals import Description

PROBE = 1e-2
"""Of an estimate's size: the step of a finite difference. It suits float32."""
TOLERANCE, HALVINGS = 1e-4, 10
"""The share of its squared residual at which a linear solve ends; the tries at a shorter step."""
FAR = 1000
"""From zero, in deviations of the measurements."""


def dot(a: np.ndarray, b: np.ndarray) -> float:
    return float(np.einsum("i,i", a.ravel(), b.ravel(), dtype=float))


def rms(values: np.ndarray) -> float:
    return math.sqrt(dot(values, values) / values.size)


class DataTerm:
    def __init__(
        self, setup: Setup, measurements: np.ndarray, description: Description, units: Any = 1.0
    ) -> None:
        """Each channel's samples are `level + units * estimate`, and its measurements likewise."""
        self.setup, self.description, self.units = setup, description, units
        self._is_complex, self._dtype = np.iscomplexobj(measurements), torch.float32
        count = len(description.shape)
        self.margins = (setup.margins or [(0, 0)] * count)[:count]
        axes = np.add(description.shape, np.sum(self.margins, 1)).tolist()
        self.support = np.broadcast_to(setup.support, (description.components, *axes))
        self._check(measurements.shape)
        self.level: Any = 0.0
        if setup.by_channel and measurements.dtype == np.float64 and description.dtype == "float32":
            measurements = self._centre(measurements)
        scaled = np.ascontiguousarray(measurements / units, "F" if self._is_complex else "f")
        parts = scaled.view(np.float32).reshape(*measurements.shape, -1)
        self.measured = np.zeros(parts.shape, bool)
        self.measured |= (~np.isnan(measurements) & setup.measured)[..., None]
        self.values, self.count = np.where(self.measured, parts, 0), int(self.measured.sum())
        if not self.count:
            raise UndulaError("Nothing was measured; give at least one value that is not NaN.")

    def _centre(self, measurements: np.ndarray) -> np.ndarray:
        """Take out a level on which float32 would spend its digits, and then give float64."""
        ones = self._samples(torch.ones(self.support.shape)).double()
        response = self.setup.forward(ones).numpy()
        seen = abs(response) > 1e-6 * abs(response).max()
        ratios = measurements / np.where(seen, response, np.nan)
        levels = [
            own.mean() if own.size and abs(own.mean()) > FAR * own.std() > 0 else 0.0
            for own in map(usual_values, ratios.reshape(-1, self.description.channels).T)
        ]
        if any(levels):
            self.level = np.array(levels)
            self.description = replace(self.description, dtype="float64")
        return measurements - self.level * response

    def _check(self, shape: tuple[int, ...]) -> None:
        """Find the precision that the operator takes, and see that it gives such measurements."""
        zero = torch.zeros(self.support.shape, dtype=torch.float32, requires_grad=True)
        try:
            found = self.setup.forward(self._samples(zero))
        except RuntimeError:  # As from a product with a float64 matrix.
            self._dtype = torch.float64
            found = self.setup.forward(self._samples(zero))
        if not isinstance(found, Tensor) or not found.requires_grad:
            raise UndulaError(
                "The operator's result has no gradient; write it in PyTorch, from tensor to tensor."
            )
        if found.shape != shape:
            raise UndulaError(
                f"The operator gives shape {tuple(found.shape)} and the measurements have {shape}; "
                "check them and the signal's shape."
            )
        if found.is_complex() != self._is_complex:
            raise UndulaError(
                "Of the measurements and the operator's result, one is complex; make them alike."
            )

    def _samples(self, estimate: Tensor) -> Tensor:
        samples = estimate.to(self._dtype).movedim(0, -1)
        if self.description.components > self.description.channels:
            samples = torch.complex(samples[..., 0::2], samples[..., 1::2])
        return (samples[..., 0] if self.description.channel_axis is None else samples).contiguous()

    def forward(self, estimate: Tensor) -> Tensor:
        """Its measurements."""
        found = self.setup.forward(self._samples(estimate))
        parts = torch.view_as_real(found.resolve_conj()) if self._is_complex else found[..., None]
        return torch.where(torch.from_numpy(self.measured), parts.cpu().float(), 0)

    def predict(self, estimate: np.ndarray) -> np.ndarray:
        with torch.no_grad():
            return self.forward(torch.from_numpy(estimate)).numpy()

    def inside(self) -> tuple[slice, ...]:
        """The part of an estimate that is the signal."""
        return slice(None), *(slice(before, -after or None) for before, after in self.margins)

    def signal(self, estimate: np.ndarray) -> np.ndarray:
        """As samples (*axes, channels), in the source's units."""
        values = np.ascontiguousarray(np.moveaxis(estimate[self.inside()], 0, -1))
        is_complex = self.description.components > self.description.channels
        values = (values.view(np.complex64) if is_complex else values) * np.float32(self.units)
        return values + self.level

    def estimate(self, samples: np.ndarray) -> np.ndarray:
        """The inverse of `signal`."""
        dtype = "F" if self.description.components > self.description.channels else "f"
        values = np.ascontiguousarray((samples - self.level) / self.units, dtype).view(np.float32)
        return self.extend(np.moveaxis(values, -1, 0))

    def extend(self, inside: np.ndarray) -> np.ndarray:
        """An estimate whose margins repeat its edges."""
        return np.pad(inside, [(0, 0), *self.margins], "edge") * self.support

    def linearise(self, at: np.ndarray) -> tuple[np.ndarray, Callable, Callable]:
        """Its measurements, and the products with the Jacobian there and with its transpose."""
        output = self.forward(point := torch.from_numpy(at).requires_grad_())
        predicted = output.detach().numpy()

        def pull(residual: np.ndarray) -> np.ndarray:
            (found,) = torch.autograd.grad(output, point, torch.from_numpy(residual), True)
            return found.numpy() * self.support

        if not (size := rms(at)) and (slope := rms(pull(left := self.values - predicted))):
            size = dot(left, left) / slope / at.size  # Of a step that would explain what is left.

        def push(direction: np.ndarray) -> np.ndarray:
            step = PROBE * (size or 1) / (rms(direction) or 1)
            return (self.predict(at + step * direction) - predicted) / step

        return predicted, push, pull

    def approach(
        self, start: np.ndarray, targets: np.ndarray, anchor: np.ndarray, pull: float, steps: int
    ) -> np.ndarray:
        """Lower |measurements - targets|^2 + pull |estimate - anchor|^2, by a Gauss-Newton step.

        Conjugate gradients have no preconditioner, which would fill what the operator cannot see.
        """
        predicted, jacobian, transpose = self.linearise(start)
        direction = residual = transpose(targets - predicted) + pull * (anchor - start)
        change, size = np.zeros_like(start), dot(residual, residual)
        enough = TOLERANCE * size
        for _ in range(steps):
            if not size > enough:
                break
            image = transpose(jacobian(direction)) + pull * direction
            if not (curvature := dot(direction, image)) > 0:
                break
            change += size / curvature * direction
            residual = residual - size / curvature * image
            before, size = size, dot(residual, residual)
            direction = residual + size / before * direction

        def loss(estimate: np.ndarray, measurements: np.ndarray) -> float:
            error, offset = measurements - targets, estimate - anchor
            return dot(error, error) + pull * dot(offset, offset)

        first = loss(start, predicted)
        for _ in range(HALVINGS):  # Only an operator that is not linear can overshoot.
            if loss(moved := start + change, self.predict(moved)) <= 1.001 * first:
                return moved
            change /= 2
        return start
