"""Finding a field's corrections, and deciding how much of a signal to leave to them."""

import math
from collections.abc import Callable

import numpy as np

from undula.config import FitOptions
from undula.fields.corrected import MARGIN, Corrected, CorrectedField, Patches
from undula.fields.field import Field
from undula.fields.metrics import deviations
from undula.fitting.allocation import RateDistortion
from undula.fitting.problem import Problem
from undula.fitting.sizing import LEAST_SHARE, file_size
from undula.fitting.tuning import BITS_PER_WEIGHT
from undula.roots import bisect
from undula.signals import Grid, to_values
from undula.signals.windows import Block, blocks

FINEST = 2.0**-36
"""Of a step, in the networks' units. Below it, patches are smaller than corrections."""
MOST_COUNT = 2**40
PLENTY = 2
"""Corrections' bits a value from which they are cheaper than more weights."""


def _steps(problem: Problem) -> np.ndarray:
    """For each component, in the networks' units: the widest that keep the bounds, or are exact."""
    bounds = np.zeros(len(problem.peaks)) if problem.bounds is None else problem.bounds
    least = problem.statistics.by_component(np.minimum(bounds, problem.peaks)) / 2
    return problem.in_outputs(np.maximum(problem.widest_steps(bounds), least))


def threshold_for_bound(rate_distortion: RateDistortion, problem: Problem) -> float:
    """The threshold at which weights and corrections together should take the fewest bits."""
    step = _steps(problem).max()
    values = problem.targets.size / len(rate_distortion.tiling)

    def bits(threshold: float) -> float:
        # A Gaussian's entropy, which fades out once most errors round to nothing.
        ratios = rate_distortion.errors(threshold) / values / max(step, 2**-16) ** 2
        corrections = values * np.log2(1 + 17 * ratios**2 / (ratios + 0.05)) / 2
        return float((BITS_PER_WEIGHT * rate_distortion.sizes(threshold) + corrections).sum())

    return min((2.0**octave for octave in range(8, -40, -1)), key=bits)


def threshold_for_room(rate_distortion: RateDistortion, problem: Problem, room: float) -> float:
    """Zero, unless a size has so many bits of `room` that corrections should take the rest."""
    if math.isinf(room) or problem.frame.placement is not None:
        return 0
    threshold = threshold_for_bound(rate_distortion, problem)
    weights = BITS_PER_WEIGHT * rate_distortion.sizes(threshold).sum() / rate_distortion.share
    return threshold if room > weights + PLENTY * problem.targets.size else 0


def correct(field: Field, problem: Problem, options: FitOptions) -> Field:
    """Meet the problem's bound, or fill the size, as far as the budgets allow."""

    def fits(candidate: Field) -> bool:
        if options.params and candidate.parameter_count > options.params:
            return False
        return not options.size or file_size(candidate, options) <= options.size

    if problem.bounds is None:
        if not options.size or file_size(field, options) > (LEAST_SHARE + 0.01) * options.size:
            return field
        errors = problem.errors_of(field, options.threads)
        if not errors.any() or (problem.goal and problem.goal.excess(errors) <= 1):
            return field
    make, steps = _corrector(field, problem, options), _steps(problem)
    if fits(whole := make(steps, np.zeros(1) if problem.bounds is None else problem.bounds)):
        return whole
    best, full = field, False

    def too_fine(step: np.ndarray) -> bool:
        nonlocal best, full
        if full or not fits(candidate := make(step * (field.frame.scale > 0), None)):
            return True
        best = candidate if candidate.model.counts.any() else field
        full = file_size(best, options) > 0.99 * options.size if options.size else False
        return False

    low, high = max(steps.max(), FINEST), 4.0 * max(problem.limits().max(), 1)
    halvings = math.ceil(math.log2(max(math.log(high / low, 1.002), 1)))  # To within 0.2%.
    bisect(too_fine, low, high, halvings, geometric=True)
    return best


def _corrector(
    field: Field, problem: Problem, options: FitOptions
) -> Callable[[np.ndarray, np.ndarray | None], CorrectedField]:
    """From each component's step, and any bounds to guarantee, to a corrected field."""
    frame, description = field.frame, field.description
    shape, grid = (*description.shape, description.components), Grid.of(description.shape)
    plain = Corrected(field.model, np.zeros(shape[-1]), np.zeros(shape, np.int8))
    outputs = CorrectedField(frame, plain).outputs(grid, options.threads).held()
    scale = np.where(frame.scale, frame.scale, np.inf)
    parts = description.components // description.channels

    def misses(found: np.ndarray, block: Block, bound: np.ndarray | float) -> np.ndarray:
        """Where these outputs are off by more: here, or on a machine whose arithmetic differs."""
        known = True if problem.ordinary is None else problem.ordinary[block]
        extremes = (frame.samples(found + error, grid, block, True) for error in (-MARGIN, MARGIN))
        return known & np.any([deviations(problem.samples[block], e) > bound for e in extremes], 0)

    def make(steps: np.ndarray, bound: np.ndarray | None) -> CorrectedField:
        steps = steps * (steps >= FINEST)
        most = min(4 * max(problem.limits().max(), 1) / steps[steps > 0].min(initial=4), MOST_COUNT)
        counts = np.zeros(shape, np.min_scalar_type(-int(most) - 1))
        places, values = [], []
        for block in blocks(shape):
            found, wanted = outputs[block], problem.samples[block]
            values_wanted = to_values(wanted)
            if problem.ordinary is not None:
                unwanted = ~problem.ordinary[block].repeat(parts, -1)
                values_wanted[unwanted] = (frame.offset + frame.scale * found)[unwanted]
            residuals = (values_wanted - frame.offset) / scale - found
            needed = np.broadcast_to(steps > 0, residuals.shape)
            # Under the user's bound the function must be near too, where clipping hides a miss.
            if bound is None or options.max_error is None:
                missed = misses(found, block, 0 if bound is None else bound)
                needed = needed & missed.repeat(parts, -1)
            multiples = np.rint(residuals / np.maximum(steps, FINEST))
            counts[block] = needed * multiples.clip(-most, most)
            if bound is not None:
                missed = misses(found + counts[block] * steps, block, bound)
                *at, channels = np.nonzero(missed)
                at = [index + cut.start for index, cut in zip(at, block, strict=True)]
                places.append(np.ravel_multi_index((*at, channels), problem.samples.shape))
                values.append(wanted[missed])
        if not places:
            return CorrectedField(frame, Corrected(field.model, steps, counts))
        order = np.concatenate(places).argsort()
        patches = Patches(np.concatenate(places)[order], np.concatenate(values)[order])
        return CorrectedField(frame, Corrected(field.model, steps, counts), patches)

    return make
