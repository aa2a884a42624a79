"""A field made of `undula.nn` modules: one for each tile, or one for the whole signal."""

import copy
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.func import functional_call

from undula.fields.field import Field
from undula.fields.frame import Frame
from undula.fields.rendering import TileValues
from undula.fields.tiling import Tiling
from undula.fields.weights import read_weights, rounded, weight_arrays
from undula.nn.registry import MODELS, model_class
from undula.runtime.devices import in_turn
from undula.storage.container import Container
from undula.storage.packing import check_claim

CHUNK = 2048
"""Points that go through a network at once, so that its activations stay in the cache."""
MAX_NUMBER, MAX_DEPTH, MAX_BLUEPRINTS, FREE_TENSORS = 8192, 32, 256, 4096
"""Limits on what a file may claim, far above what fitting makes."""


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

    def flatten(self, state: Mapping[str, Tensor]) -> Tensor:
        """A copy of the weights in their stored order: float32, on the CPU."""
        parts = [state[name].detach().flatten() for name in self.shapes]
        return torch.cat(parts).to("cpu", torch.float32)

    def assemble(self, weights: Tensor) -> nn.Module:
        """The inverse of `flatten`."""
        parts = weights.split(self.groups)
        named = zip(self.shapes.items(), parts, strict=True)
        network = copy.deepcopy(self.skeleton)
        network.load_state_dict({n: p.view(shape).clone() for (n, shape), p in named}, assign=True)
        return network


def as_components(outputs: Tensor) -> Tensor:
    """Split each complex channel in two."""
    return torch.view_as_real(outputs).flatten(-2) if outputs.is_complex() else outputs


class ModuleField(Field):
    """`networks[i]` is tile i's module, in coordinates from -1 to 1 over that tile."""

    kind = "modules"

    def __init__(
        self,
        frame: Frame,
        tiling: Tiling,
        blueprints: Sequence[Blueprint],
        weights: Sequence[Tensor],
    ) -> None:
        super().__init__(frame, tiling)
        self.blueprints = list(blueprints)
        self.networks = nn.ModuleList(
            b.assemble(w) for b, w in zip(blueprints, weights, strict=True)
        )

    def tiles_at(self, tiles: Sequence[int], local: Sequence[Tensor]) -> Iterable[Tensor]:
        for tile, points in zip(tiles, local, strict=True):
            network = self.networks[tile]
            state = {n: t.to(points.dtype) for n, t in network.state_dict(keep_vars=True).items()}
            parts = [functional_call(network, state, chunk) for chunk in points.split(8 * CHUNK)]
            yield as_components(torch.cat(parts))

    def tile_values(self) -> TileValues:
        like = next(self.parameters())

        @torch.no_grad()
        def on_lattice(tile: int, local: Sequence[np.ndarray]) -> np.ndarray:
            points = torch.from_numpy(np.stack(np.meshgrid(*local, indexing="ij"), -1))
            with in_turn(like.device):
                chunks = points.to(like.dtype).to(like.device).flatten(0, -2).split(CHUNK)
                parts = [self.networks[tile](chunk) for chunk in chunks]
                values = as_components(torch.cat(parts)).to("cpu", torch.float32)
            return values.reshape(*points.shape[:-1], -1).numpy()

        return on_lattice

    @property
    def model_size(self) -> int:
        choices = len(self.blueprints) if len(set(self.blueprints)) > 1 else 0
        return choices + sum(blueprint.size for blueprint in self.blueprints)

    def _flat_weights(self) -> np.ndarray:
        pairs = zip(self.blueprints, self.networks, strict=True)
        return torch.cat([b.flatten(network.state_dict()) for b, network in pairs]).numpy()

    def rounded(self, fineness: float) -> "ModuleField":
        weights = rounded(self._flat_weights(), _groups(self.blueprints), fineness)
        return ModuleField(
            self.frame, self.tiling, self.blueprints, _split(weights, self.blueprints)
        )

    def contents(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        numbers = {blueprint: i for i, blueprint in enumerate(dict.fromkeys(self.blueprints))}
        arrays = weight_arrays(self._flat_weights(), _groups(self.blueprints))
        if len(numbers) > 1:
            arrays["tile networks"] = np.array([numbers[b] for b in self.blueprints], np.uint8)
        return {"networks": [[blueprint.model, blueprint.config] for blueprint in numbers]}, arrays

    @classmethod
    def from_contents(
        cls, frame: Frame, tiling: Tiling, container: Container, wanted: np.ndarray | None
    ) -> Self:
        stored = container.header["networks"]
        arrays = container.arrays
        weights = arrays["packed weights" if "packed weights" in arrays else "weights"]
        room = FREE_TENSORS + 2 * weights.nbytes  # A tensor costs some 6 bits besides its values.
        if not 0 < len(stored) <= MAX_BLUEPRINTS or len(tiling) > room:
            raise ValueError("its networks do not match its tiles")
        table = [_checked_blueprint(model, config, frame) for model, config in stored]
        chosen = container.arrays.get("tile networks", np.zeros(len(tiling), np.uint8))
        blueprints = [table[i] for i in chosen.tolist()]
        if len(blueprints) != len(tiling) or sum(len(b.groups) for b in blueprints) > room:
            raise ValueError("its networks do not match its tiles")
        check_claim(weights, sum(blueprint.size for blueprint in blueprints))
        # A tensor is unpacked in one piece, which takes several times its own memory.
        check_claim(weights, 8 * max(max(blueprint.groups) for blueprint in table))
        weights = read_weights(container.arrays, _groups(blueprints))
        field = cls(frame, tiling, blueprints, _split(weights, blueprints))
        # A wrong argument that no constructor looks at shows here, not in the middle of a render.
        for tile in {blueprint: tile for tile, blueprint in enumerate(blueprints)}.values():
            centre = field.tile_values()(tile, [np.zeros(1)] * len(tiling.shape))
            if centre.size != len(frame.offset) or not np.isfinite(centre).all():
                raise ValueError("a network does not give the signal's values")
        return field


def _groups(blueprints: Sequence[Blueprint]) -> np.ndarray:
    return np.array([length for blueprint in blueprints for length in blueprint.groups])


def _split(weights: np.ndarray, blueprints: Sequence[Blueprint]) -> Sequence[Tensor]:
    return torch.from_numpy(weights).split([blueprint.size for blueprint in blueprints])


def _checked_blueprint(model: str, config: dict[str, Any], frame: Frame) -> Blueprint:
    """Bound what a constructor may loop over. What it would allocate is checked by `size`."""
    if model not in MODELS:
        raise ValueError(f"it needs the model {model!r}, which this release lacks")
    for name, value in config.items():
        values = value if isinstance(value, list) else [value]
        most = MAX_DEPTH if name.endswith("layers") else MAX_NUMBER
        counts = [v for v in values if type(v) is int]
        if len(values) > MAX_DEPTH or not all(0 < count <= most for count in counts):
            raise ValueError(f"a network's {name} is impossible")
    return Blueprint(model, len(frame.description.shape), len(frame.offset), config)
