"""The constants that decide what a fit costs and how good it gets, each with its reason."""

from typing import NamedTuple

from undula.kernels.matrices import WIDTH


class Schedule(NamedTuple):
    """How long tiles train. Steps are for a tile of 1,000 parameters."""

    goal_steps: int = 1500
    """In a round towards a goal. More would save few parameters."""
    rounded_steps: int = 5000
    """The same with rounding, where every further step makes the file smaller."""
    size_steps: int = 10_000
    """In a round under `size` alone, where quality is all that is asked for."""
    budget_steps: int = 4000
    """In all, under `params` alone."""
    exponent: float = 0.3
    """Steps grow with this power of a tile's size, since larger networks converge later."""
    pilot_steps: int | None = None
    """Given, they are taken even if time is short. Otherwise the pilot gets PILOT_SHARE."""
    stages: int = 1
    """The most rounds to spend a budget in. Each restart costs the optimiser its state."""
    least_growth: float = 1.15
    """The factor below which growing a trained tile is not worth a round."""
    margin: float = 1.0
    """The share of the allowed error that a round aims for, where a miss is expensive."""
    share: float = 1.0
    """Of the time or epochs left, that one round towards a goal may take."""
    full: float = 0.975
    """The share of a size's bits beyond which another round would gain too little."""
    refinements: int = 10
    """The most rounds after which a goal counts as out of reach, unless a budget says go on."""
    batch_share: float = 1.0
    """Of the usual points in a step."""


SAMPLES = Schedule()
MODULES = Schedule(exponent=0, least_growth=1, margin=0.7)
"""A batch trains in step, and from fresh weights, so a second round costs as much as the first."""
SHAPES = Schedule(
    rounded_steps=2500,
    size_steps=1500,
    budget_steps=10_000,
    exponent=0.5,
    pilot_steps=750,
    stages=5,
    least_growth=1,
    share=0.7,
    full=0.955,
    refinements=11,
)
"""Hard examples gain weight between rounds, so many short ones do best. A tile that the pilot
leaves out is a hole in the shape."""
DRAFTED_SHAPES = SHAPES._replace(
    pilot_steps=1000, goal_steps=1100, rounded_steps=1400, batch_share=0.5
)
"""Towards a goal with no budget. Rounds this short gain more from steps than from their points.
Half a batch also doubles the rate weight's pull, which weights that grew as floats need."""

STAGES = (
    ((1, 1),),
    ((1, 0.7), (1, 1)),
    ((0.65, 0.2), (1, 0.6), (1, 1)),
    ((0.65, 0.17), (1, 0.4), (1, 0.6), (1, 1)),
    ((0.65, 0.17), (1, 0.4), (1, 0.5), (1, 0.6), (1, 1)),
)
"""For each number of stages, each one's part of the parameters and share of the training left."""
STAGE_STEPS, STAGE_PILOTS = 400, 2.5
"""A stage's least steps a tile, and least time in pilots. With less, overhead takes most of it."""

PILOT_SIZE, PILOT_SHARE = 0.7, 0.12
"""Of the planned size and steps: enough to rank the tiles, and leaves easy ones room to stop."""
PILOT_GAIN = 0.5
"""About what full training leaves of a pilot's error, at the same size."""
GROUPS = 0, 1, 2, 0, 1, 3, 2, 1
"""Each tile's group in turn, by size. The last group is small, since nothing corrects it."""
AIM = 0.992
"""Of the error or the bits allowed. Just inside, so that most fits need no further round."""
TRUST = 0.85
"""The power on a tile's measured hardness, which also reflects its luck."""

BITS_PER_WEIGHT = 5.0
"""What a rounded weight typically takes, to plan with before any is trained."""
RATE_WEIGHT = 0.34
"""In thresholds. A last parameter saves about two of them, and takes about five bits."""
SHAPE_RATE_WEIGHT = 0.06
"""As a share of a tile's loss for each weight, since that loss is not the misplaced volume."""
REFINING_RATE_WEIGHT = 0.6
"""A factor on it after the main round, without which few tiles would change."""
SHRINKAGE = 0.1
"""About the share of its bits that a tile sheds when the rate weight doubles."""

_SPEED = 1.0 if WIDTH == 16 else 0.5
"""Without AVX-512. A plan for a faster processor than the one at hand leaves tiles untrained."""
USUAL_SPEED = 8e7 * _SPEED
"""Of the kernel on one core, in `Task.cost` a second, to plan with before anything is timed."""
LEAST_STEPS, TILES_PER_SECOND = 280, 560 * _SPEED
"""What a time budget must allow: steps for every parameter, and each tile's own overhead."""
LEARNING_RATE = 0.05
"""For a run of 1,000 steps. Longer runs do better with less."""
