"""A field as a PyTorch module."""

import copy
import os
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from undula.errors import UndulaError
from undula.fields import field, loading
from undula.fields.arrays import scaled
from undula.fields.dataset import Dataset
from undula.fields.tiled import TiledFKAN
from undula.kernels import fused
from undula.nn.derivatives import outputs, with_weights
from undula.nn.devices import in_turn
from undula.nn.distances import Distance
from undula.nn.lattice import Lattice
from undula.nn.modules import Modules, flat_state


class Field(nn.Module):
    """A signal as a continuous function: `field(points)` maps (..., axes) to (..., channels).

    The result is differentiable in the points and in the parameters. Those are `networks`, a
    module for each tile, if it was fitted with `undula.nn` modules, and otherwise flat `weights`.
    The rest (`render`, `report`, `save`, `mesh`, ...) is that of `numpy()`.
    """

    def __init__(self, fitted: field.Field) -> None:
        super().__init__()
        self._fitted, model = fitted, fitted.model.base
        if isinstance(model, Modules):
            self.networks = nn.ModuleList(model.assemble())
        else:
            self.weights = nn.Parameter(torch.tensor(model.weights), fitted.kind != "labels")

    def _flat(self) -> Tensor:
        return flat_state(self.networks) if "networks" in self._modules else self.weights

    def forward(self, points: Tensor | np.ndarray) -> Tensor:
        return self._query(points, 0)

    def gradient(self, points: Tensor | np.ndarray) -> Tensor:
        """(..., channels, axes), in one pass. It is differentiable too."""
        return self._query(points, 1)

    def hessian(self, points: Tensor | np.ndarray) -> Tensor:
        """(..., channels, axes, axes), in one pass. It is differentiable too."""
        return self._query(points, 2)

    def samples(self) -> Tensor:
        """The values at all samples, in the source's layout, differentiable in the weights."""
        fitted, weights = self._fitted, self._flat()
        frame, description = fitted.frame, fitted.description
        plain = type(fitted) is field.Field and isinstance(fitted.model, TiledFKAN)
        if plain and not frame.kept and weights.is_cpu and weights.dtype == torch.float32:
            values = scaled(self._lattice(weights), frame.scale, frame.offset)
            if description.components != description.channels:
                values = torch.complex(values[..., 0::2], values[..., 1::2])
        else:
            points = np.moveaxis(np.indices(description.shape), 0, -1)
            origin, step = (0, 1) if frame.placement is None else frame.placement
            values = self(torch.tensor(origin + step * points, dtype=weights.dtype))
        axis = description.channel_axis
        return values[..., 0] if axis is None else values.movedim(-1, axis)

    @cached_property
    def _lattice(self) -> Lattice:
        assert isinstance(self._fitted.model, TiledFKAN)
        return Lattice(self._fitted.model)

    def distance(self, points: Tensor | np.ndarray) -> Tensor:
        """Of a shape: (...), negative inside. It is differentiable in the points alone."""
        return self.distance_and_gradient(points)[..., 0]

    def normal(self, points: Tensor | np.ndarray) -> Tensor:
        """Of a shape: (..., 3), the distance's gradient at unit length."""
        return nn.functional.normalize(self.distance_and_gradient(points)[..., 1:], dim=-1)

    def distance_and_gradient(self, points: Tensor | np.ndarray) -> Tensor:
        """Of a shape: (..., 4), in one pass."""
        shape: Any = copy.copy(self._fitted)
        if shape.kind != "shape":
            raise UndulaError("Only a shape has a distance; fit a mesh, or give a volume an iou.")
        with in_turn(device := next(self.parameters()).device):
            shape.model, points = with_weights(shape.model, self._flat()), self._checked(points)
            jet, gap = shape.distance_and_gradient, shape.grid.step[0] / 1000
            return Distance.apply(points, jet, gap).to(device)

    def _checked(self, points: Tensor | np.ndarray) -> Tensor:
        if not isinstance(points, Tensor):  # Python's floats are float64, and stay so.
            points = torch.tensor(np.ascontiguousarray(points).reshape(np.shape(points)))
        self._fitted.check_points(points.shape, points.is_complex())
        return points

    def _query(self, points: Tensor | np.ndarray, degree: int) -> Tensor:
        points, device = self._checked(points), next(self.parameters()).device
        # Past 2^24 samples, float32 cannot tell neighbouring indices apart. MPS has nothing wider.
        exact = torch.float32 if device.type == "mps" else torch.float64
        with in_turn(device):
            weights = self._flat()
            dtype = exact if points.dtype == torch.float64 else weights.dtype
            model = partial(outputs, self._fitted.model, weights, dtype)
            return self._fitted.query(points.to(exact).to(device), degree, model)

    def numpy(self) -> field.Field:
        """The field as it is now, with NumPy in and out. Later training leaves it alone."""
        device, fitted = next(self.parameters()).device, self._fitted
        with in_turn(device), torch.no_grad():
            weights = self._flat().cpu().float().numpy()
        if not np.array_equal(weights, fitted.model.weights):
            fitted = fitted.with_weights(weights.copy())
        return fitted if device.type == "cpu" else fitted.to(str(device))

    def __getattr__(self, name: str) -> Any:
        try:
            return super().__getattr__(name)
        except AttributeError:
            if name.startswith("_") or name not in dir(self._fitted):
                raise
        return getattr(self.numpy(), name)

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *(n for n in dir(self._fitted) if n[0] != "_")})


def with_torch(fitted: Any) -> Any:
    """A field as a module, or a dataset whose fields are modules. A scene stays as it is."""
    if isinstance(fitted, Dataset):
        return fitted.map(Field)
    return Field(fitted) if isinstance(fitted, field.Field) else fitted


def load(path: str | os.PathLike[str]) -> Any:
    """Open a field that `save` or `undula fit` wrote. Loading runs no code from the file."""
    fitted = loading.open(path)
    if (
        isinstance(fitted, field.Field) and fitted.model.kind == "tiled"
    ):  # So that the first rendering is as quick as any.
        fused.evaluator()
    return with_torch(fitted)
