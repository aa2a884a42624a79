"""Any model on tiles, with what the tiled FKAN has: its tiling, its sizes by detail, and SOAP."""

import math
import time
from collections import defaultdict
from collections.abc import Generator, Iterator, Sequence
from functools import partial, reduce
from itertools import groupby
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.func import vmap

from undula.config import MODELS, FitOptions
from undula.fields.field import Field
from undula.fields.tiling import Span
from undula.fitting import tuning
from undula.fitting.allocation import RateDistortion
from undula.fitting.driver import choose_threads
from undula.fitting.modules.recipes import Recipe, check_budget, choose_recipe, list_architectures
from undula.fitting.problem import Problem
from undula.fitting.samplers import GridSampler
from undula.fitting.tiled import LEAST_PER_TILE, SquaredError, lay_out
from undula.fitting.tiles import OUTPUT_RATE, WARM_UP, Outcome, Task, Tile
from undula.fitting.training_sets import BATCH, interpolate, lines_of
from undula.nn.blueprint import Blueprint, stored_state
from undula.nn.modules import Modules
from undula.nn.registered import Registered
from undula.nn.soap import TILES, Soap
from undula.runtime.devices import choose_device
from undula.runtime.threads import seeded, workers

BETWEEN = 0.5
"""Points off the grid for each sample: the share that the tiled FKAN trains on."""
FIRST_LAYERS = ("fourier.", "layers.0.")
TRIAL_RATES, TRIAL_STEPS = 3.0 ** -np.arange(6), 80
"""Factors on the usual rate, for a registered model. A sine's frequency of 30 needs a thirtieth."""
ANY_LAYER = TILES._replace(longest=1024)
"""A table of features can be far too long to rotate."""


def tile_table(targets: np.ndarray, spans: Sequence[Span], rng: np.random.Generator) -> np.ndarray:
    """A tile's samples and some points between them, in random order.

    A row holds a point's local coordinates, its targets, its weight in the loss, and the tile's
    share in it, which is zero off the grid.
    """
    lines = lines_of(spans)
    fade = reduce(np.multiply.outer, [line.fade for line in lines])
    sampled = np.zeros(fade.shape, bool)
    sampled[tuple(line.on_samples for line in lines)] = True
    chosen = sampled | (rng.random(fade.shape) < BETWEEN * sampled.sum() / (~sampled).sum())
    at = tuple(rng.permutation(np.argwhere(chosen)).T)
    local = [line.local[index] for line, index in zip(lines, at, strict=True)]
    columns = *local, interpolate(targets, spans)[at], np.sqrt(fade[at]), fade[at] * sampled[at]
    return np.column_stack(columns).astype(np.float32)


class TileBatch:
    """Tiles of one blueprint, under `vmap`. Targets are of unit size; `weights` undoes that."""

    def __init__(
        self,
        blueprint: Blueprint,
        recipe: Recipe,
        tables: Sequence[np.ndarray],
        rng: np.random.Generator,
        device: torch.device,
    ) -> None:
        self.blueprint, self.rng = blueprint, rng
        self.batches: Iterator[Tensor] = iter(())
        length = -(-max(map(len, tables)) // BATCH) * BATCH
        stacked = np.stack([np.resize(table, (length, table.shape[1])) for table in tables])
        for padded, table in zip(stacked, tables, strict=True):
            padded[len(table) :, -1] = 0
        self.table = torch.from_numpy(stacked).to(device)
        self.columns = [blueprint.axes, blueprint.components, 1, 1]
        targets = self.table.split(self.columns, -1)[1]
        self.mean = targets.mean(1, keepdim=True)
        self.spread = 1.4 * (targets - self.mean).square().mean((1, 2), keepdim=True).sqrt() + 1e-12
        targets.sub_(self.mean).div_(self.spread)

        states = [stored_state(blueprint.build()) for _ in tables]
        self.state = {n: torch.stack([s[n].detach() for s in states]).to(device) for n in states[0]}
        self.network = blueprint.copy(device).train()
        # SOAP preconditions matrices, so a layer's weights and bias become one.
        self.layers = defaultdict(list)
        for name, parameter in self.network.named_parameters():
            if parameter.requires_grad and name in self.state:
                self.layers[name.rpartition(".")[0], (*self.state[name].shape, 1)[1]].append(name)
        self.optimisers: list[Soap] = []
        self.rates, known = [], not isinstance(blueprint, Registered)
        for (layer, rows), names in self.layers.items():
            matrix = torch.cat([self.state[n].reshape(len(tables), rows, -1) for n in names], 2)
            first, last = f"{layer}.".startswith(FIRST_LAYERS), known and layer == "output"
            settings = TILES if known else ANY_LAYER
            self.optimisers.append(Soap(matrix.zero_() if last else matrix, settings))
            self.rates.append(
                recipe.rate * (OUTPUT_RATE if last else recipe.first_rate if first else 1)
            )

    def step(self, pace: Any) -> None:
        """One batch for each tile, at `pace` times the recipe's rates: one, or (tiles, 1, 1)."""
        if (batch := next(self.batches, None)) is None:
            order = torch.from_numpy(self.rng.permutation(self.table.shape[1]))
            self.batches = iter(order.to(self.table.device).split(BATCH))
            batch = next(self.batches)
        points, targets, weights, _ = self.table.index_select(1, batch).split(self.columns, -1)
        matrices = [soap.weight.detach().requires_grad_() for soap in self.optimisers]
        loss = ((self._outputs(matrices, points) - targets).square() * weights).sum() / 2
        gradients = torch.autograd.grad(loss, matrices, materialize_grads=True)
        for soap, rate, gradient in zip(self.optimisers, self.rates, gradients, strict=True):
            soap.step(gradient, pace * rate)

    @torch.no_grad()
    def measure(self, rows: int | None = None) -> np.ndarray:
        """Each tile's error and flips (2, tiles), or an estimate from its first `rows`."""
        matrices, sums = [soap.weight for soap in self.optimisers], []
        self.network.eval()
        for part in self.table[:, :rows].split(BATCH, 1):
            points, targets, _, shares = part.split(self.columns, -1)
            found = self.mean + self.spread * self._outputs(matrices, points)
            wanted = self.mean + self.spread * targets
            faults = torch.stack([(found - wanted).square(), (found > 0) != (wanted > 0)])
            sums.append((faults * shares).sum((2, 3)))
        self.network.train()
        seen = self.table[:, :rows, -1].sum(1) / self.table[..., -1].sum(1)
        return (torch.stack(sums).sum(0) / seen.clamp(min=1e-9)).cpu().numpy()

    def weights(self) -> np.ndarray:
        """(tiles, parameters), in the stored order."""
        state = self._state([soap.weight for soap in self.optimisers])
        weight, bias = self.blueprint.last_layer
        state[weight] = state[weight] * self.spread
        state[bias] = state[bias] * self.spread[:, 0] + self.mean[:, 0]
        return torch.cat([t.reshape(len(t), -1) for t in state.values()], 1).numpy(force=True)

    def _state(self, matrices: Sequence[Tensor]) -> dict[str, Tensor]:
        state = dict(self.state)
        for names, matrix in zip(self.layers.values(), matrices, strict=True):
            parts = matrix.split([state[name].shape[2:].numel() for name in names], 2)
            for name, part in zip(names, parts, strict=True):
                state[name] = part.reshape(state[name].shape)
        return state

    def _outputs(self, matrices: Sequence[Tensor], points: Tensor) -> Tensor:
        one_tile, state = partial(self.blueprint.run, self.network), self._state(matrices)
        if isinstance(self.blueprint, Registered) and not self.blueprint.vectorises:
            own = [{name: t[tile] for name, t in state.items()} for tile in range(len(points))]
            return torch.stack(list(map(one_tile, own, points)))
        return vmap(one_tile, randomness="different")(state, points)


class ModuleTrainer:
    """Trains fresh networks for a round's tiles, all in step, so that it can end at any moment."""

    warm_starts = False

    def __init__(self, options: FitOptions) -> None:
        self.workers, self.device = choose_threads(options), choose_device(options.device)
        self.recipe, self.stop = choose_recipe(options), np.zeros(1, np.uint8)
        self.flips: dict[int, float] = {}
        """For each trained tile, its samples on the wrong side of zero: a shape's wrong voxels."""
        self._has_rate = options.model in MODELS
        if self._has_rate:  # PyTorch loads its lazy parts before the clock.
            list_architectures(options, [2], 1, 8)
        self.start = time.perf_counter()

    def run(
        self, tasks: Sequence[Task], sampler: GridSampler, seconds: float | None, stretch: bool
    ) -> Generator[list[Outcome], None, None]:
        """Yields all tiles up to 40 times. Until the last, their errors are estimates."""
        if not tasks:
            return
        steps = math.inf if stretch and seconds is not None else int(tasks[0].steps)
        if not self._has_rate:
            spent = self._find_rate(tasks, sampler, math.inf if seconds is None else seconds / 5)
            seconds = seconds and max(seconds - spent, 0)
        batches, begun = self._batches(tasks, sampler), time.perf_counter()
        step, done, last_step, last_done = 0, 0.0, 0, 0.0
        with seeded(*tasks[0].seed), workers(self.workers, self.workers) as pool:
            while done < 1:
                paces = [pace(step, done, steps)] * len(batches)
                list(pool.map(TileBatch.step, batches, paces))
                step += 1
                # The clock looks ahead, so that one more step and the scoring end in time.
                elapsed = (time.perf_counter() - begun) * (step + 3) / step
                late = 0 if seconds is None else elapsed / max(seconds, 1e-9)
                done = min(max(step / steps, late), 1)
                if done == 1 or (step % 12 == 0 and done > last_done + 1 / 40):
                    rows = None if done == 1 else 2 * BATCH
                    progress = step - last_step, done - last_done
                    yield [
                        Outcome(task.number, self._better(task, *found), *progress)
                        for b, members in batches.items()
                        for task, *found in zip(members, b.weights(), *b.measure(rows), strict=True)
                    ]
                    last_step, last_done = step, done

    def _find_rate(self, tasks: Sequence[Task], sampler: GridSampler, seconds: float) -> float:
        """Try several side by side on one detailed tile. Returns the seconds that it took."""
        task, start = (
            sorted(tasks, key=lambda t: t.tile.error)[len(tasks) * 3 // 4],
            time.perf_counter(),
        )
        rng, targets = np.random.default_rng(task.seed), np.asarray(sampler.problem.targets)
        tables = [tile_table(targets, sampler.tiling[task.number], rng)] * len(TRIAL_RATES)
        factors = torch.tensor(TRIAL_RATES, dtype=torch.float32, device=self.device)[:, None, None]
        with seeded(*task.seed), workers(1, 1):
            batch = TileBatch(task.network, self.recipe, tables, rng, self.device)
            for step in range(TRIAL_STEPS):
                batch.step(factors * pace(step, step / TRIAL_STEPS, TRIAL_STEPS))
                if time.perf_counter() - start > seconds:
                    break
            best = np.nan_to_num(batch.measure(4 * BATCH)[0], nan=np.inf).argmin()
        self.recipe = self.recipe._replace(rate=self.recipe.rate * float(TRIAL_RATES[best]))
        self._has_rate = True
        return time.perf_counter() - start

    def _better(self, task: Task, weights: np.ndarray, error: float, flips: float) -> Tile:
        if not (error < task.tile.error and np.isfinite(weights).all()):
            return task.tile
        self.flips[task.number] = float(flips)
        return Tile(task.network, weights, float(error))

    def _batches(self, tasks: Sequence[Task], sampler: GridSampler) -> dict[TileBatch, list[Task]]:
        """Widest first, so that the threads finish together. On a CPU they stay in the cache."""
        most, batches = 64 if self.device.type == "cpu" else 4096, {}
        targets = np.asarray(sampler.problem.targets)
        ordered = sorted(tasks, key=lambda task: -task.network.size)
        for network, group in groupby(ordered, lambda task: task.network):
            alike = list(group)
            for part in np.array_split(range(len(alike)), -(-len(alike) // most)):
                members = [alike[i] for i in part]
                rng = np.random.default_rng(members[0].seed)
                tables = [tile_table(targets, sampler.tiling[t.number], rng) for t in members]
                with seeded(*members[0].seed), workers(1, 1):
                    batches[TileBatch(network, self.recipe, tables, rng, self.device)] = members
        return batches


class ModuleError(SquaredError):
    """The squared error, for tiles that hold modules."""

    schedule = tuning.MODULES

    def __init__(self, problem: Problem, options: FitOptions) -> None:
        self.problem, self.options, self.samples = problem, options, problem.count
        *shape, components = problem.targets.shape
        self.has_goal = bool(problem.goal or options.iou)
        built_in = options.model in MODELS
        coarse = list_architectures(options, shape, components, 8)[0 if built_in else 1 :]
        check_budget(options, coarse[0], problem.frame.size + 1)
        least = coarse[0].size + 1
        budget = self._budget(least, self.has_goal)
        # A tile needs room to grow, unless its network has only one size.
        each = LEAST_PER_TILE + 4 * least if len(coarse) > 1 else least
        usable = budget if built_in else min(budget, 2 * problem.targets.size)
        self.model, _ = lay_out(
            problem.targets, self._threshold, budget, LEAST_PER_TILE * usable / each
        )
        tiling = self.model.tiling
        # Each width is a batch of its own, so only a few tiles can afford finely spaced ones.
        extents, growth = np.divide(shape, tiling.counts).tolist(), 1.3 if len(tiling) > 8 else 1.05
        self.architectures = list_architectures(options, extents, components, growth)
        self.budget, self.sampler = budget - len(tiling), GridSampler(problem, tiling)

    def _threshold(self, model: RateDistortion) -> float:
        return model.threshold(self.schedule.margin * self._first_allowed(model))

    def _first_allowed(self, model: RateDistortion) -> float:
        return self.problem.level * self.problem.targets.size if self.problem.goal else 0

    def assemble(self, tiles: Sequence[Tile]) -> Field:
        def weights(tile: Tile) -> torch.Tensor:
            if len(tile.weights) == tile.network.size:
                return torch.from_numpy(tile.weights)
            state = {name: torch.zeros(shape) for name, shape in tile.network.shapes.items()}
            return tile.network.flatten(state | {"output.bias": torch.from_numpy(tile.weights)})

        networks, flat = [tile.network for tile in tiles], torch.cat([*map(weights, tiles)])
        return Field(self.problem.frame, Modules(self.sampler.tiling, networks, flat.numpy()))


class OccupancyError(ModuleError):
    """The same on a shape's zeros and ones, where the goal is an IoU."""

    def __init__(self, problem: Problem, options: FitOptions, flips: dict[int, float]) -> None:
        super().__init__(problem, options)
        self._flips, self._inside = flips, np.asarray(problem.samples) != 0

    def _first_allowed(self, model: RateDistortion) -> float:
        """A seventh of what constants leave."""
        return float(model.errors(1e9).sum()) / model.share / 7 if self.options.iou else 0

    def allowed(self, tiles: Sequence[Tile]) -> float:
        found = np.asarray(self.problem.render(self.assemble(tiles), self.options.threads)) != 0
        miss = (found ^ self._inside).sum() / max((found | self._inside).sum(), 1)
        # Wrong voxels fall much faster than the squared error does.
        excess = min(miss / (1 - (self.options.iou or 0) + 1e-12), 2)
        if excess > 1 and not self._flips:
            return self._first_allowed(self.model)
        return sum(tile.error for tile in tiles) / max(float(excess), 0.5)

    def estimate(self, error: float) -> dict[str, float | None]:
        inside, half = int(np.count_nonzero(self._inside)), sum(self._flips.values()) / 2
        return {"iou": max(inside - half, 0) / (inside + half)}


def pace(step: int, done: float, steps: float) -> float:
    """The tiled FKAN's schedule, for a round whose length may be known only from the clock."""
    length = step / done if done else min(steps, 1000)
    return (max(length, 100) / 1000) ** -0.27 * min((step + 1) / WARM_UP, (1 - done) / 0.75, 1)
