"""Fitting `undula.nn` modules in plain PyTorch: the paper preset, and the baselines on tiles."""

from undula.config import FitOptions
from undula.fitting.driver import Fit
from undula.fitting.modules.paper import PaperFit
from undula.fitting.modules.tiled import ModuleError, ModuleTrainer, OccupancyError
from undula.fitting.planner import Planner
from undula.fitting.problem import Problem

__all__ = ["start_module_fit"]


def start_module_fit(problem: Problem, options: FitOptions, *, occupancy: bool = False) -> Fit:
    """With `occupancy` the samples are a shape's inside, and the goal is `options.iou`."""
    problem = problem.whole()
    if options.preset == "paper":
        return PaperFit(problem, options, occupancy)
    trainer = ModuleTrainer(options)
    if occupancy:
        return Planner(trainer, OccupancyError(problem, options, trainer.flips), options)
    return Planner(trainer, ModuleError(problem, options), options)
