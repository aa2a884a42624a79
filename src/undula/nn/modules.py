"""A model made of `undula.nn` modules: one for each tile, or one for the whole signal."""

import copy
import math
import threading
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.func import functional_call

from undula.fields.arrays import Array
from undula.fields.model import Contents
from undula.fields.networks import Networks, layout_of
from undula.fields.orders import Orders
from undula.fields.tiling import Tiling
from undula.fields.weights import read_weights, weight_bytes
from undula.nn.derivatives import TWIN_POINTS, by_twin
from undula.nn.devices import run
from undula.nn.registry import MODELS, model_class
from undula.signals import Description
from undula.storage.container import Container
from undula.storage.packing import check_claim

MAX_NUMBER, MAX_DEPTH, MAX_BLUEPRINTS, FREE_TENSORS = 8192, 32, 256, 4096
"""Limits on what a file may claim, far above what fitting makes."""
TENSORS_PER_BYTE = 256
"""Tensors of zeros, as in the constant tiles of a sparse signal, take next to nothing."""


@dataclass(frozen=True, eq=False)
class Blueprint:
    """A registered model and its arguments: a network but for its weights."""

    model: str
    axes: int
    components: int
    config: dict[str, Any]
    """Keyword arguments, as JSON values."""

    def build(self) -> nn.Module:
        """With random float32 weights, from PyTorch's global generator."""
        outputs = self.components // (2 if self.config.get("complex_output") else 1)
        return model_class(self.model)(self.axes, outputs, **self.config).float()

    @cached_property
    def skeleton(self) -> nn.Module:
        """The network on the meta device, where it takes no memory."""
        with torch.device("meta"):
            return self.build()

    @cached_property
    def shapes(self) -> dict[str, torch.Size]:
        return {name: tensor.shape for name, tensor in self.skeleton.state_dict().items()}

    @cached_property
    def groups(self) -> list[int]:
        return [math.prod(shape) for shape in self.shapes.values()]

    @property
    def size(self) -> int:
        return sum(self.groups)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_local"}

    @cached_property
    def _local(self) -> threading.local:
        return threading.local()

    @cached_property
    def columns(self) -> list[int]:
        return [(1, *shape)[-1] for shape in self.shapes.values()]

    def call(self, weights: Tensor, *local: Tensor) -> Tensor:
        """The components at coordinates that broadcast, with these flat weights."""
        if not hasattr(self._local, "network"):  # A call puts its weights in the module for a time.
            self._local.network = copy.deepcopy(self.skeleton)
        points = torch.stack(torch.broadcast_tensors(*local), -1)
        outputs = functional_call(self._local.network, self._state(weights), points.flatten(0, -2))
        return as_components(outputs).reshape(*points.shape[:-1], -1)

    def _state(self, weights: Tensor) -> dict[str, Tensor]:
        named = zip(self.shapes.items(), weights.split(self.groups), strict=True)
        return {name: part.view(shape) for (name, shape), part in named}

    def flatten(self, state: Mapping[str, Tensor]) -> Tensor:
        """A copy of the weights in their stored order: float32, on the CPU."""
        parts = [state[name].detach().flatten() for name in self.shapes]
        return torch.cat(parts).to("cpu", torch.float32)

    def assemble(self, weights: Tensor) -> nn.Module:
        """The inverse of `flatten`."""
        network = copy.deepcopy(self.skeleton)
        state = {name: part.clone() for name, part in self._state(weights).items()}
        network.load_state_dict(state, assign=True)
        return network


def as_components(outputs: Tensor) -> Tensor:
    """Split each complex channel in two."""
    return torch.view_as_real(outputs).flatten(-2) if outputs.is_complex() else outputs


def flat_state(networks: nn.Module) -> Tensor:
    """The weights in their stored order, through which gradients flow."""
    return torch.cat([part.flatten() for part in networks.state_dict(keep_vars=True).values()])


class Modules(Networks):
    """Each tile's network is a `Blueprint`, in coordinates from -1 to 1 over that tile."""

    kind = "modules"

    def evaluate(self, network: Blueprint, weights: Array, *local: Array) -> Array:
        call = network.call if isinstance(weights, Tensor) else partial(run, "cpu", network.call)
        return call(weights, *local)

    @torch.inference_mode(False)
    def derivatives(self, indices: np.ndarray, orders: Orders) -> np.ndarray:
        weights = torch.tensor(self.weights).double()
        pieces = torch.tensor(indices).split(TWIN_POINTS)
        return torch.cat([by_twin(self, weights, at, orders).detach() for at in pieces]).numpy()

    def assemble(self) -> list[nn.Module]:
        return [b.assemble(torch.tensor(self.tile_weights(t))) for t, b in enumerate(self.networks)]

    @property
    def size(self) -> int:
        return len(self.networks) * (len(set(self.networks)) > 1) + int(self._ends[-1])

    def contents(self) -> Contents:
        numbers = {blueprint: i for i, blueprint in enumerate(dict.fromkeys(self.networks))}
        arrays = self.weight_arrays()
        if len(numbers) > 1:
            arrays["tile networks"] = np.array([numbers[b] for b in self.networks], np.uint8)
        table = [[blueprint.model, blueprint.config] for blueprint in numbers]
        return {"networks": table, "tiling": self.tiling.to_json()}, arrays

    @classmethod
    def read(cls, container: Container, description: Description) -> Self:
        tiling = Tiling.from_json(container.header["tiling"], description.shape)
        stored = container.header["networks"]
        arrays = container.arrays
        room = FREE_TENSORS + TENSORS_PER_BYTE * weight_bytes(arrays)
        if not 0 < len(stored) <= MAX_BLUEPRINTS or len(tiling) > room:
            raise ValueError("its networks do not match its tiles")
        table = [_checked_blueprint(model, config, description) for model, config in stored]
        chosen = container.arrays.get("tile networks", np.zeros(len(tiling), np.uint8))
        blueprints = [table[i] for i in chosen.tolist()]
        if len(blueprints) != len(tiling) or sum(len(b.groups) for b in blueprints) > room:
            raise ValueError("its networks do not match its tiles")
        # A tensor is unpacked in one piece, which takes several times its own memory.
        check_claim(weight_bytes(arrays), 8 * max(max(blueprint.groups) for blueprint in table))
        modules = cls(tiling, blueprints, read_weights(arrays, layout_of(blueprints)))
        # A wrong argument that no constructor looks at shows here, not in the middle of a render.
        for tile in {blueprint: tile for tile, blueprint in enumerate(blueprints)}.values():
            centre = modules.on_lattice(tile, [np.zeros(1)] * len(tiling.shape))
            if centre.size != description.components or not np.isfinite(centre).all():
                raise ValueError("a network does not give the signal's values")
        return modules


def _checked_blueprint(model: str, config: dict[str, Any], description: Description) -> Blueprint:
    """Bound what a constructor may loop over. What it would allocate is checked by `size`."""
    if model not in MODELS:
        raise ValueError(f"it needs the model {model!r}, which this release lacks")
    for name, value in config.items():
        values = value if isinstance(value, list) else [value]
        most = MAX_DEPTH if name.endswith("layers") else MAX_NUMBER
        counts = [v for v in values if type(v) is int]
        if len(values) > MAX_DEPTH or not all(0 < count <= most for count in counts):
            raise ValueError(f"a network's {name} is impossible")
    return Blueprint(model, len(description.shape), description.components, config)
