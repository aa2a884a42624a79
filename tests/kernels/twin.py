"""The training kernel in plain PyTorch, as its reference. It pads a batch of tiles with zeros."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from undula.fields.reference import harmonics
from undula.kernels import network
from undula.kernels.network import MOST_EVIDENCE, SOFTNESS, Job
from undula.nn.soap import Soap, debias, is_due


def _stack(arrays: Sequence[np.ndarray]) -> Tensor:
    """Stack arrays, each padded with zeros at its ends. Floats become float32."""
    shape, dtype = np.max([array.shape for array in arrays], axis=0), arrays[0].dtype
    out = np.zeros((len(arrays), *shape), np.float32 if dtype.kind == "f" else dtype)
    for padded, array in zip(out, arrays, strict=True):
        padded[tuple(map(slice, array.shape))] = array
    return torch.from_numpy(out)


def _matrices(jobs: Sequence[Job], flats: list[np.ndarray]) -> list[Tensor]:
    """Arrays like the jobs' weights, as a batch for each layer. A bias stays the last row."""
    views = [job.network.matrices(flat) for job, flat in zip(jobs, flats, strict=True)]
    matrices = []
    for index, group in enumerate(zip(*views, strict=True)):
        parts = [[m[:-1] for m in group], [m[-1:] for m in group]]
        if index < len(jobs[0].network.harmonics) - 1:
            parts = [list(group)]
        matrices.append(torch.cat([_stack(part) for part in parts], 1))
    return matrices


class _Rounder:
    """One layer's part in `Rounding`. Values for each tile are (tiles, 1, 1)."""

    def __init__(self, jobs: Sequence[Job], index: int, units: Tensor) -> None:
        self.units, self.free = units, torch.ones_like(units)
        self.inverse_units = torch.where(units != 0, 1 / units, 0)
        facts = [
            np.array([r.step_sizes[index], r.widest[index], np.prod(job.network.shapes[index])])
            for job in jobs
            if (r := job.rounding)
        ]
        self.step_size, self.widest, self.size = _stack(facts).T[..., None, None]
        self.noise = torch.from_numpy(network.NOISE)
        self.starts = torch.from_numpy(network.NOISE_STARTS)
        self.rows, self.columns = (torch.arange(n) for n in units.shape[1:])
        self.rows += index * network.LAYER_STRIDE

    def perturb(self, weight: Tensor, clock: Tensor, rate: Tensor, radius: Tensor) -> Tensor:
        """Freeze what is due, and give the noise to add."""
        octaves = (2 * self.step_size.log2()).round() / 2
        snapped = octaves.floor().exp2() * (1 + octaves - octaves.floor())
        self.step_size.copy_(torch.where(rate > 0, self.step_size, snapped))
        multiples = weight * self.units / self.step_size
        caught = ((multiples - multiples.round()).abs() < radius) & (self.units != 0)
        nearest = multiples.round() * self.step_size * self.inverse_units
        weight.copy_(torch.where(caught, nearest, weight))
        self.free *= ~caught
        starts = self.starts[(clock * network.STEP_STRIDE + self.rows) % network.NOISE_ROWS]
        noise = self.noise[starts[:, None] + self.columns]
        return noise * self.inverse_units * self.step_size * (rate > 0)

    def penalise(
        self, weight: Tensor, noise: Tensor, gradient: Tensor, rate_weight: Tensor, rate: Tensor
    ) -> Tensor:
        """The gradient with the code length's. The step size learns too."""
        total, factors = partial(torch.sum, dim=(1, 2), keepdim=True), self.units / self.step_size
        multiples = weight * factors
        magnitudes = (multiples.square() + SOFTNESS**2).sqrt()
        slopes = multiples / magnitudes
        mean = total(magnitudes - SOFTNESS) / self.size.clamp(min=1)
        rate_weight = rate_weight / (mean + SOFTNESS)
        evidence = total(gradient * noise) / (rate_weight * (total(slopes * multiples) + 1)) - 1
        step_size = self.step_size * (-rate * evidence.clamp(-MOST_EVIDENCE, MOST_EVIDENCE)).exp()
        self.step_size.copy_(torch.where(rate > 0, step_size.minimum(self.widest), self.step_size))
        return (gradient + rate_weight * slopes * factors) * self.free


class Batch:
    """Jobs as tensors. They agree in axes, depth, batch shape and whether they round."""

    def __init__(self, jobs: Sequence[Job]) -> None:
        self.jobs, sets = jobs, [job.training_set for job in jobs]
        self.split, self.axes = len(sets[0].points.rows), len(jobs[0].network.harmonics)
        self.angles = [_stack([each.points[side] for each in sets]) for side in (0, 1)]
        self.targets = _stack([each.targets for each in sets])
        self.rows = _stack([each.row_batches for each in sets]).long()
        self.lanes = _stack([each.lane_batches for each in sets]).long()
        self.cycles = torch.tensor([len(each.row_batches) for each in sets])
        self.tiles = torch.arange(len(jobs))
        self.gains = [
            _stack([j.gains[axis, : j.network.harmonics[axis]].repeat(2) for j in jobs])
            for axis in range(self.axes)
        ]
        self.matrices = _matrices(jobs, [job.weights for job in jobs])
        self.optimisers = [Soap(matrix) for matrix in self.matrices]
        self.layer_rates = _stack([job.layer_rates for job in jobs])[..., None, None]
        self.length = max(len(job.rates) for job in jobs)
        corrections = np.array([debias(step) for step in range(self.length)])
        schedules = [
            np.stack([j.rates * corrections[: len(j.rates)], *(j.rounding or ())[-3:]])
            for j in jobs
        ]
        self.schedule = _stack(schedules)
        """(tiles, 1 or 4, steps): the rate, and the three schedules of any rounding."""
        self.clock = torch.zeros(1, dtype=torch.long)
        units = [job.rounding.units for job in jobs if job.rounding]
        layers = enumerate(_matrices(jobs, units) if units else [])
        self.rounders = [_Rounder(jobs, index, layer) for index, layer in layers]

    def loss(self, matrices: Sequence[Tensor]) -> Tensor:
        """Half the weighted sum of squared errors on each job's batch for this step."""
        at = self.tiles, self.clock % self.cycles
        picks = rows, lanes = self.rows[at], self.lanes[at]
        values = matrices[self.axes - 1][:, -1, None, None]
        for axis, gains in enumerate(self.gains):
            side, count = int(axis >= self.split), gains.shape[1]
            angles = self.angles[side][:, axis - side * self.split].gather(1, picks[side])
            basis = harmonics(angles, count // 2) * gains[:, None]
            values = values + (basis @ matrices[axis][:, :count]).unsqueeze(2 - side)
        values = values.flatten(1, 2)
        for matrix in matrices[self.axes :]:
            values = values.sin() @ matrix[:, :-1] + matrix[:, -1:]
        targets = self.targets[self.tiles[:, None, None], rows[:, :, None], lanes[:, None]]
        targets = targets.flatten(1, 2)
        return ((values - targets[..., :-1]).square() * targets[..., -1:]).sum() / 2

    def step(self, observe: bool) -> None:
        rate, *rounding = self.schedule.index_select(2, self.clock)[..., None].unbind(1)
        noises = [
            rounder.perturb(matrix, self.clock, *rounding[1:])
            for rounder, matrix in zip(self.rounders, self.matrices, strict=False)
        ]
        with torch.enable_grad():
            seen = [m + noises[i] if noises else m.detach() for i, m in enumerate(self.matrices)]
            gradients = torch.autograd.grad(self.loss([m.requires_grad_() for m in seen]), seen)
        for index, (soap, gradient) in enumerate(zip(self.optimisers, gradients, strict=True)):
            rates = rate * self.layer_rates[:, index]
            if self.rounders:
                rounder = self.rounders[index]
                gradient = rounder.penalise(soap.weight, noises[index], gradient, *rounding[:2])
                rates = rates * rounder.free
            soap.weight -= rates * soap.direction(gradient, observe)
        self.clock += 1

    def refresh(self) -> None:
        for soap in self.optimisers:
            soap.refresh()

    def write_back(self) -> None:
        views = [job.network.matrices(job.weights) for job in self.jobs]
        for index, group in enumerate(zip(*views, strict=True)):
            for view, padded in zip(group, self.matrices[index].numpy(), strict=True):
                view[:] = padded[: len(view), : view.shape[1]]
                if index >= self.axes - 1:
                    view[-1] = padded[-1, : view.shape[1]]
        for index, rounder in enumerate(self.rounders):
            for job, step_size in zip(self.jobs, rounder.step_size.flatten().tolist(), strict=True):
                assert job.rounding
                job.rounding.step_sizes[index] = step_size


def train(job):
    batch = Batch([job])
    for step in range(batch.length):
        if is_due(step, network.REFRESH_EVERY):
            batch.refresh()
        batch.step(is_due(step, network.OBSERVE_EVERY))
    batch.write_back()
    return batch.length
