"""A model from `register_model`, of which only its inputs and outputs are known."""

import inspect
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.func import functional_call, vmap

from undula.config.models import registered_model
from undula.errors import UndulaError, explaining
from undula.nn.blueprint import Blueprint, stored_state

WIDTHS = ("width", "hidden_features", "hidden_dim", "hidden_size", "hidden")
"""The usual names of the argument that sets a network's size. The first that it has counts."""
WIDEST = 2048
"""That a file may ask for, unless the model's own width is more."""
TOLERANCE = 1e-3
"""On outputs that span about 1: above what machines differ by."""


@dataclass(frozen=True, eq=False)
class Registered(Blueprint):
    """Its `config` holds its width, if it takes one, and nothing else."""

    factory: Callable[..., Any]
    affine: bool = False
    """Whether a gain and an offset follow it, which take the place of a known last layer."""
    last_layer = "output_gain", "output_offset"

    @classmethod
    def named(cls, model: str, axes: int, components: int, affine: bool = False) -> Self:
        """At its own width."""
        factory = registered_model(model)
        arguments = inspect.signature(factory).parameters
        widths = [(name, arguments[name].default) for name in WIDTHS if name in arguments]
        config = dict([(name, width) for name, width in widths if type(width) is int][:1])
        return cls(model, axes, components, config, factory, affine)

    @property
    def width(self) -> int | None:
        return next(iter(self.config.values()), None)

    @property
    def learning_rate(self) -> float | None:
        """Adam's first rate under the paper preset, if the module names one."""
        return float(getattr(self.skeleton, "learning_rate", 0)) or None

    def resized(self, widths: Iterable[int]) -> Self | None:
        """At the first of these widths that it accepts, which may be the even ones only."""
        for width in widths if self.config else ():
            with suppress(UndulaError):
                if (other := replace(self, config=dict.fromkeys(self.config, width))).size:
                    return other
        return None

    def build(self) -> nn.Module:
        network = self.factory(self.axes, self.components, **self.config)
        if not isinstance(network, nn.Module):
            raise TypeError(f"it is a {type(network).__name__}, not a torch.nn.Module")
        if not any(parameter.requires_grad for parameter in network.parameters()):
            raise TypeError("it has no parameters to train")
        for module in network.modules():
            # Tensors that a `state_dict` would leave out may be random, as Fourier features are.
            for name, value in [*vars(module).items(), *module.named_buffers(recurse=False)]:
                if isinstance(value, Tensor) and not value.requires_grad:
                    delattr(module, name)
                    module.register_buffer(name, value.contiguous())
        if self.affine:
            network.output_gain = nn.Parameter(torch.ones(self.components, 1))
            network.output_offset = nn.Parameter(torch.zeros(self.components))
            network.register_forward_hook(_apply_affine)
        return network.float()

    @cached_property
    def skeleton(self) -> nn.Module:
        """A real one, the same each time, since its constructor may compute with its tensors."""
        problem = f"The model {self.model!r} does not work"
        remedy = (
            f"make model({self.axes}, {self.components}) a module from points (n, {self.axes}) "
            f"to values (n, {self.components})"
        )
        with explaining(problem, remedy), torch.random.fork_rng(devices=[]), torch.no_grad():
            torch.default_generator.manual_seed(0)
            network, other, points = self.build().eval(), self.build().eval(), self._points
            found = network(points)
            if found.shape != (len(points), self.components) or not found.is_floating_point():
                raise TypeError(f"{len(points)} points give {tuple(found.shape)} of {found.dtype}")
            if not found.isfinite().all():
                raise ValueError("its values are not finite")
            if not _close(torch.cat([network(point[None]) for point in points]), found):
                raise ValueError("a value depends on chance or on the other points, after eval()")
            state = stored_state(network)
            for name, tensor in stored_state(other).items():
                tensor.copy_(state[name])
            if not _close(other(points), found):
                raise UndulaError(
                    f"The model {self.model!r} draws random numbers that a file would lose; "
                    "keep them in floating-point parameters or buffers."
                )
            return network

    def copy(self, device: torch.device) -> nn.Module:
        return super().copy(device).to(device)

    @cached_property
    def _points(self) -> Tensor:
        """A few, with no symmetry."""
        return torch.arange(1, 1 + 4 * self.axes, dtype=torch.float32).sin().view(4, self.axes)

    @cached_property
    def _tensors(self) -> dict[str, Tensor]:
        return self.skeleton.state_dict(keep_vars=True)

    def run(self, network: nn.Module, state: dict[str, Tensor], points: Tensor) -> Tensor:
        if points.dtype == torch.float64 and not self._takes_doubles:
            floats = {name: tensor.float() for name, tensor in state.items()}
            return self._run(network, floats, points.float()).double()
        return self._run(network, state, points)

    def _run(self, network: nn.Module, state: dict[str, Tensor], points: Tensor) -> Tensor:
        def like(own: Tensor, given: Tensor) -> Tensor:
            given = torch.complex(*given.unbind(-1)) if own.is_complex() else given
            return given if own.requires_grad else given.detach()  # As BatchNorm demands.

        tensors = {name: like(self._tensors[name], given) for name, given in state.items()}
        return functional_call(network, tensors, points)

    @cached_property
    def _takes_doubles(self) -> bool:
        state = {name: t.detach().double() for name, t in stored_state(self.skeleton).items()}
        network = self.copy(self._points.device)
        with suppress(RuntimeError):
            return self._run(network, state, self._points.double()).dtype == torch.float64
        return False

    @cached_property
    def vectorises(self) -> bool:
        """Whether it trains under `vmap`, which cannot branch on a value, for one."""
        state = {n: torch.stack([t.detach()] * 2) for n, t in stored_state(self.skeleton).items()}
        network = self.copy(self._points.device).train()
        both = vmap(self.run, (None, 0, 0), randomness="different")
        with suppress(RuntimeError), torch.random.fork_rng(devices=[]):
            both(network, state, torch.stack([self._points] * 2))
            return True
        return False

    @torch.no_grad()
    def _sample(self, weights: Tensor) -> Tensor:
        """A few outputs, by which a file tells whether this is the code that wrote it."""
        return self.call(weights.double(), *self._points.double().T)[:, :2].flatten().nan_to_num()

    def entry(self, weights: Tensor) -> list[Any]:
        outputs = [round(value, 5) for value in self._sample(weights).tolist()]
        facts = {"affine": self.affine, "size": self.size, "outputs": outputs}
        return [*super().entry(weights), facts]

    @classmethod
    def read(
        cls, model: str, axes: int, components: int, config: dict[str, Any], facts: dict[str, Any]
    ) -> Self:
        """The inverse of `entry`. A file chooses no argument but the width."""
        own = cls.named(model, axes, components)
        if config.keys() != own.config.keys():
            raise own._changed()
        if not all(
            type(n) is int and 0 < n <= max(own.width or 0, WIDEST) for n in config.values()
        ):
            raise ValueError("a network's width is impossible")
        own = replace(own, affine=facts["affine"])
        stored = own.resized(config.values()) if config else own
        if not stored or stored.size != facts["size"]:
            raise own._changed()
        return stored

    def check(self, weights: Tensor, facts: dict[str, Any]) -> None:
        if not _close(self._sample(weights), torch.tensor(facts["outputs"], dtype=torch.float64)):
            raise self._changed()

    def _changed(self) -> UndulaError:
        return UndulaError(
            f"The model {self.model!r} has changed since the field was fitted; "
            "register the version that fitted it, or fit it again."
        )


def _apply_affine(network: Any, _: Any, outputs: Tensor) -> Tensor:
    if outputs.shape[1:] != network.output_offset.shape:  # Broadcasting would hide it.
        return outputs
    return outputs * network.output_gain[:, 0] + network.output_offset


def _close(first: Tensor, second: Tensor) -> bool:
    return first.shape == second.shape and torch.allclose(first, second, TOLERANCE, TOLERANCE)
