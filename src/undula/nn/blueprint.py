"""A network without its weights, and the order in which a field stores those."""

import copy
import math
import threading
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.func import functional_call

from undula.nn.registry import model_class


@dataclass(frozen=True, eq=False)
class Blueprint:
    """A built-in model and its arguments."""

    model: str
    axes: int
    components: int
    config: dict[str, Any]
    """Keyword arguments, as JSON values."""
    last_layer: ClassVar[tuple[str, str]] = "output.weight", "output.bias"
    """The tensors that scale and shift the outputs."""

    def build(self) -> nn.Module:
        """With random float32 weights, from PyTorch's global generator."""
        outputs = self.components // (2 if self.config.get("complex_output") else 1)
        return model_class(self.model)(self.axes, outputs, **self.config).float()

    @cached_property
    def skeleton(self) -> nn.Module:
        """The network on the meta device, where it takes no memory."""
        with torch.device("meta"):
            return self.build()

    def copy(self, device: torch.device) -> nn.Module:
        """A skeleton for one thread to `run`, which puts weights in it for a time."""
        return copy.deepcopy(self.skeleton)

    @cached_property
    def shapes(self) -> dict[str, torch.Size]:
        return {name: tensor.shape for name, tensor in stored_state(self.skeleton).items()}

    @cached_property
    def groups(self) -> list[int]:
        return [math.prod(shape) for shape in self.shapes.values()]

    @property
    def size(self) -> int:
        return sum(self.groups)

    @cached_property
    def columns(self) -> list[int]:
        return [(1, *shape)[-1] for shape in self.shapes.values()]

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_local"}

    @cached_property
    def _local(self) -> threading.local:
        return threading.local()

    def run(self, network: nn.Module, state: dict[str, Tensor], points: Tensor) -> Tensor:
        """A `copy` at points (n, axes), with this `stored_state`."""
        return functional_call(network, state, points, tie_weights=False)

    def call(self, weights: Tensor, *local: Tensor) -> Tensor:
        """The components at coordinates that broadcast, with these flat weights."""
        copies, key = vars(self._local), str(weights.device)
        if key not in copies:
            copies[key] = self.copy(weights.device)
        points = torch.stack(torch.broadcast_tensors(*local), -1)
        outputs = self.run(copies[key], self._state(weights), points.flatten(0, -2))
        return as_components(outputs).reshape(*points.shape[:-1], -1)

    def _state(self, weights: Tensor) -> dict[str, Tensor]:
        named = zip(self.shapes.items(), weights.split(self.groups), strict=True)
        return {name: part.view(shape) for (name, shape), part in named}

    def flatten(self, state: Mapping[str, Tensor]) -> Tensor:
        """A copy of a `stored_state` in one piece: float32, on the CPU."""
        parts = [state[name].detach().flatten() for name in self.shapes]
        return torch.cat(parts).to("cpu", torch.float32)

    @torch.no_grad()
    def assemble(self, weights: Tensor) -> nn.Module:
        """The inverse of `flatten`."""
        network = copy.deepcopy(self.skeleton)
        if next(network.parameters()).is_meta:
            network.to_empty(device="cpu")
        state = self._state(weights)
        for name, tensor in stored_state(network).items():
            tensor.copy_(state[name])
        return network

    def entry(self, weights: Tensor) -> list[Any]:
        """What a file's header says of it, given the weights of its last tile."""
        return [self.model, self.config]


def stored_state(network: nn.Module) -> dict[str, Tensor]:
    """Its floating-point tensors, each once however many layers share it, complex ones as pairs."""
    first: dict[Tensor, str] = {}
    for name, tensor in network.state_dict(keep_vars=True).items():
        if tensor.numel() and (tensor.is_floating_point() or tensor.is_complex()):
            first.setdefault(tensor, name)
    return {name: torch.view_as_real(t) if t.is_complex() else t for t, name in first.items()}


def as_components(outputs: Tensor) -> Tensor:
    """Split each complex channel in two."""
    return torch.view_as_real(outputs).flatten(-2) if outputs.is_complex() else outputs
