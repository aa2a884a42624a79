"""The paper preset's steps of Adam: on batches from the host, or on a stack held by the device."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor
from contextlib import contextmanager
from functools import partial
from typing import Protocol

import numpy as np
import torch
from torch import Tensor, nn
from torch.func import functional_call, vmap

from undula.config import FitOptions
from undula.fitting.modules.gradients import (
    DEVICE_CHUNK,
    GridNetwork,
    WholeBatches,
    grid_lines,
    guide_of,
    on_grid,
)
from undula.fitting.problem import Problem
from undula.nn import INCODE
from undula.nn.blueprint import Blueprint, as_components, stored_state
from undula.nn.registered import Registered
from undula.runtime.threads import workers

WARM_UP = 2
"""Steps before a capture, in which Adam makes its state and the libraries their workspaces."""


class Learner(Protocol):
    """A network, which is to put out `problem.targets + shift`."""

    network: nn.Module
    blueprint: Blueprint
    problem: Problem
    options: FitOptions
    shift: np.ndarray
    device: torch.device
    threads: int
    rng: np.random.Generator
    order: np.ndarray
    """The flat indices of the measured samples."""
    probe: np.ndarray

    @property
    def batch(self) -> int: ...


class Steps(Protocol):
    def epoch(self, rate: float) -> Iterator[int]:
        """Shuffle, and after each step yield the size of its batch."""

    def predict(self) -> Sequence[np.ndarray]:
        """Each network's outputs on its probe."""


class HostSteps:
    """One network of any kind, on any device."""

    def __init__(self, fit: Learner, grid: GridNetwork, pool: Executor) -> None:
        self.fit, self.grid, self.pool = fit, grid, pool
        real = not any(parameter.is_complex() for parameter in fit.network.parameters())
        self.optimiser = torch.optim.Adam(fit.network.parameters(), fused=real)

    def epoch(self, rate: float) -> Iterator[int]:
        fit, targets = self.fit, self.fit.problem.targets
        self.optimiser.param_groups[0]["lr"] = rate
        fit.rng.shuffle(fit.order)
        for start in range(0, len(fit.order), fit.batch):
            samples = fit.order[start : start + fit.batch]
            wanted = targets[np.unravel_index(samples, targets.shape[:-1])] + fit.shift
            self.optimiser.zero_grad()
            self.grid.backward(samples, wanted, self.pool)
            self.optimiser.step()
            yield len(samples)

    def predict(self) -> list[np.ndarray]:
        return [self.grid.predict(self.fit.probe, self.pool)]


@contextmanager
def host_steps(fit: Learner) -> Iterator[Steps]:
    targets, own = fit.problem.targets, isinstance(fit.blueprint, Registered)
    network = fit.network
    grid = (
        WholeBatches(network, targets.shape[:-1]) if own else on_grid(network, targets, fit.shift)
    )
    most = 1 if fit.device.type == "mps" else grid.most_workers  # See `in_turn`.
    with workers(fit.threads, most) as pool:
        yield HostSteps(fit, grid, pool)


class Stack:
    """Built-in networks of one blueprint under `vmap`, each with as many samples as the others.

    A step reads and writes only the device's memory, so CUDA can replay it as one graph.
    """

    def __init__(self, fits: Sequence[Learner]) -> None:
        first = fits[0]
        self.device, self.batch = first.device, first.batch
        self.names, self.timed = list(first.blueprint.shapes), bool(first.options.time)
        self.networks = [fit.network for fit in fits]
        self.points, self.targets, self.probes = map(
            torch.stack, zip(*map(_tables, fits), strict=True)
        )
        self.guides = [
            (fit.network, guide_of(fit.problem.targets, fit.shift, self.device))
            for fit in fits
            if isinstance(fit.network, INCODE)
        ]
        self.generator = torch.Generator(self.device).manual_seed(int(first.rng.integers(1 << 62)))
        self.rate = torch.zeros((), dtype=torch.float32, device=self.device)
        parameters = [each for network in self.networks for each in network.parameters()]
        self.optimiser = torch.optim.Adam(parameters, self.rate, fused=True)
        count = first.problem.count
        self.chosen = {
            size: torch.zeros(size, dtype=torch.int64, device=self.device)
            for size in (min(self.batch, count), (count - 1) % self.batch + 1)
        }
        """Where a step finds its batch: a whole one, and an epoch's last if that is shorter."""
        self.graphs: dict[int, torch.cuda.CUDAGraph] = {}

    def capture(self) -> None:
        """The weights stay as they are, since the rate is still zero, and Adam starts afresh."""
        stream, pool = torch.cuda.Stream(), torch.cuda.graph_pool_handle()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            self.warm_up()
        self.optimiser.param_groups[0]["capturable"] = True  # Any sooner, and it warns.
        for size, chosen in self.chosen.items():
            self.optimiser.zero_grad()
            graph = self.graphs[size] = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph, pool, stream, capture_error_mode="thread_local"):
                self._step(chosen)
        torch.cuda.synchronize()

    def warm_up(self) -> None:
        for chosen in [*self.chosen.values()] * WARM_UP:
            self._step(chosen)
        for state in self.optimiser.state.values():
            for tensor in state.values():
                tensor.zero_()

    def epoch(self, rate: float) -> Iterator[int]:
        self.rate.fill_(rate)
        order = torch.randperm(self.points.shape[1], generator=self.generator, device=self.device)
        for batch in order.split(self.batch):
            chosen = self.chosen[len(batch)].copy_(batch)
            if self.graphs:
                self.graphs[len(batch)].replay()
                if self.timed:  # Or the host would queue steps for long past the budget.
                    torch.cuda.synchronize(self.device)
            else:
                self._step(chosen)
            yield len(batch)

    @torch.no_grad()
    def predict(self) -> list[np.ndarray]:
        forward, shared = self._forward(), self._modulations()
        parts = self.probes.split(max(DEVICE_CHUNK // len(self.networks), 1), 1)
        return list(torch.cat([forward(part, *shared) for part in parts], 1).cpu().numpy())

    def _step(self, chosen: Tensor) -> None:
        """The loss is the sum of the networks' own, so that none of them affects another."""
        self.optimiser.zero_grad()
        shared = self._modulations()
        leaves = [tensor.detach().requires_grad_() for tensor in shared]
        for part in chosen.split(DEVICE_CHUNK):
            outputs = self._forward()(self.points.index_select(1, part), *leaves)
            errors = outputs - self.targets.index_select(1, part)
            _backward(errors.square().sum() / (len(chosen) * errors.shape[-1]))
        for modulations, leaf in zip(shared, leaves, strict=True):
            assert leaf.grad is not None
            _backward((modulations * leaf.grad).sum() + INCODE.penalty(modulations).sum())
        self.optimiser.step()

    def _modulations(self) -> list[Tensor]:
        """INCODE's, (networks, 4). Its guides differ in shape, so each harmoniser runs alone."""
        found = [network.harmonise(guide) for network, guide in self.guides]
        return [torch.stack(found)] if found else []

    def _forward(self) -> Callable[..., Tensor]:
        """From points (networks, n, axes), and any modulations, to (networks, n, components)."""
        first = self.networks[0]
        if len(self.networks) == 1:
            return lambda *inputs: as_components(first(*(each[0] for each in inputs)))[None]
        states = [stored_state(network) for network in self.networks]
        stacked = {name: torch.stack([state[name] for state in states]) for name in self.names}
        one = vmap(lambda state, *inputs: as_components(functional_call(first, state, inputs)))
        return partial(one, stacked)


@contextmanager
def stacked_steps(fits: Sequence[Learner]) -> Iterator[Steps]:
    stack = Stack(fits)
    try:
        with torch.enable_grad():
            if stack.device.type == "cuda":
                with torch.cuda.device(stack.device):
                    stack.capture()
            yield stack
    finally:  # The garbage collector might otherwise free a graph in the middle of a later capture.
        stack.graphs.clear()
        stack.optimiser.zero_grad()


def _tables(fit: Learner) -> tuple[Tensor, Tensor, Tensor]:
    """The points and targets of the measured samples, and the probe's points."""
    targets = torch.from_numpy(fit.problem.targets + fit.shift).to(fit.device)
    axes = torch.meshgrid(*grid_lines(targets.shape[:-1], fit.device), indexing="ij")
    points = torch.stack(axes, -1).flatten(0, -2)
    order, probe = (torch.from_numpy(at.astype(np.int64)) for at in (fit.order, fit.probe))
    return points[order], targets.flatten(0, -2)[order], points[probe]


def _backward(loss: Tensor) -> None:
    """With TF32 products. Forwards, those would round the coordinates, as no saved field does."""
    products = torch.backends.cuda.matmul
    before, products.fp32_precision = products.fp32_precision, "tf32"
    try:
        loss.backward()
    finally:
        products.fp32_precision = before
