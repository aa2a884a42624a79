"""A model made of `undula.nn` modules: one for each tile, or one for the whole signal."""

from functools import partial
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from undula.config.models import CONSTANT, MODELS
from undula.fields.arrays import Array
from undula.fields.model import Contents
from undula.fields.networks import Networks, layout_of
from undula.fields.orders import Orders
from undula.fields.tiling import Tiling
from undula.fields.weights import read_weights, weight_bytes
from undula.nn.blueprint import Blueprint, stored_state
from undula.nn.derivatives import TWIN_POINTS, by_twin
from undula.nn.devices import run
from undula.nn.registered import Registered
from undula.signals import Description
from undula.storage.container import Container
from undula.storage.packing import check_claim

MAX_NUMBER, MAX_DEPTH, MAX_BLUEPRINTS, FREE_TENSORS = 8192, 32, 256, 4096
"""Limits on what a file may claim, far above what fitting makes."""
TENSORS_PER_BYTE = 256
"""Tensors of zeros, as in the constant tiles of a sparse signal, take next to nothing."""


def flat_state(networks: nn.Module) -> Tensor:
    """The weights in their stored order, through which gradients flow."""
    parts = stored_state(networks).values()
    # The product copies the gradient of a complex parameter's view, which must be aligned.
    return torch.cat([(part if part.is_leaf else 1 * part).flatten() for part in parts])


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
        return [b.assemble(self._tensor(tile)) for tile, b in enumerate(self.networks)]

    def _tensor(self, tile: int) -> Tensor:
        return torch.tensor(self.tile_weights(tile))

    def _last_tiles(self) -> dict[Blueprint, int]:
        return {blueprint: tile for tile, blueprint in enumerate(self.networks)}

    @property
    def size(self) -> int:
        return len(self.networks) * (len(set(self.networks)) > 1) + int(self._ends[-1])

    def contents(self) -> Contents:
        numbers = {blueprint: i for i, blueprint in enumerate(dict.fromkeys(self.networks))}
        arrays = self.weight_arrays()
        if len(numbers) > 1:
            arrays["tile networks"] = np.array([numbers[b] for b in self.networks], np.uint8)
        table = [
            blueprint.entry(self._tensor(tile)) for blueprint, tile in self._last_tiles().items()
        ]
        return {"networks": table, "tiling": self.tiling.to_json()}, arrays

    @classmethod
    def read(cls, container: Container, description: Description) -> Self:
        tiling = Tiling.from_json(container.header["tiling"], description.shape)
        stored = container.header["networks"]
        arrays = container.arrays
        room = FREE_TENSORS + TENSORS_PER_BYTE * weight_bytes(arrays)
        if not 0 < len(stored) <= MAX_BLUEPRINTS or len(tiling) > room:
            raise ValueError("its networks do not match its tiles")
        # A registered model is built whole, to learn its size.
        check_claim(
            weight_bytes(arrays), sum(abs(f["size"]) for entry in stored for f in entry[2:])
        )
        table = [_checked_blueprint(description, *entry) for entry in stored]
        chosen = container.arrays.get("tile networks", np.zeros(len(tiling), np.uint8))
        blueprints = [table[i] for i in chosen.tolist()]
        if len(blueprints) != len(tiling) or sum(len(b.groups) for b in blueprints) > room:
            raise ValueError("its networks do not match its tiles")
        # A tensor is unpacked in one piece, which takes several times its own memory.
        check_claim(weight_bytes(arrays), 8 * max(max(blueprint.groups) for blueprint in table))
        modules = cls(tiling, blueprints, read_weights(arrays, layout_of(blueprints)))
        # A wrong argument that no constructor looks at shows here, not in the middle of a render.
        for blueprint, tile in modules._last_tiles().items():
            if isinstance(blueprint, Registered):
                blueprint.check(modules._tensor(tile), stored[table.index(blueprint)][2])
            centre = modules.on_lattice(tile, [np.zeros(1)] * len(tiling.shape))
            if centre.size != description.components or not np.isfinite(centre).all():
                raise ValueError("a network does not give the signal's values")
        return modules


def _checked_blueprint(
    description: Description, model: str, config: dict[str, Any], facts: Any = None
) -> Blueprint:
    """Bound what a constructor may loop over. What it would allocate is checked by `size`."""
    if model not in (*MODELS, CONSTANT):
        return Registered.read(model, len(description.shape), description.components, config, facts)
    for name, value in config.items():
        values = value if isinstance(value, list) else [value]
        most = MAX_DEPTH if name.endswith("layers") else MAX_NUMBER
        counts = [v for v in values if type(v) is int]
        if len(values) > MAX_DEPTH or not all(0 < count <= most for count in counts):
            raise ValueError(f"a network's {name} is impossible")
    return Blueprint(model, len(description.shape), description.components, config)
