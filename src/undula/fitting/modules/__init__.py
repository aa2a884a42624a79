"""Fitting `undula.nn` modules in plain PyTorch: the paper preset, and the baselines on tiles."""

from undula.config import FitOptions
from undula.fitting.driver import Fit
from undula.fitting.modules.paper import PaperFit
from undula.fitting.modules.tiled import TiledModuleFit
from undula.fitting.problem import Problem

__all__ = ["start_module_fit"]


def start_module_fit(problem: Problem, options: FitOptions, *, occupancy: bool = False) -> Fit:
    """With `occupancy` the samples are a shape's inside, and the goal is `options.iou`."""
    kind = PaperFit if options.preset == "paper" else TiledModuleFit
    return kind(problem.whole(), options, occupancy)
