"""The search behind the tiled baselines' recipes: the same few trials for every model.

It uses scikit-image's photographs, so that the Kodak images stay a test.

    python benchmarks/paper_tuning.py [siren wire ...]
"""

import sys

import numpy as np
import torch
from skimage import data

from undula.config import FitOptions
from undula.fields.tiling import Tiling
from undula.fitting.modules.recipes import RECIPES, Recipe, list_architectures
from undula.fitting.modules.tiled import TileBatch, pace, tile_table
from undula.nn.registry import MODELS
from undula.runtime.threads import seeded

PHOTOS = data.astronaut(), data.coffee(), data.chelsea(), data.rocket()
PATCHES = [photo[at : at + 32, 200:232] / 255 for photo in PHOTOS for at in (100, 200)]
SIZE, STEPS = 1000, 250
"""About what a tile has at the paper's budget, and 40 epochs of it."""
KNOBS = "rate", "bandwidth", "first_rate"


def score(name: str, recipe: Recipe) -> float:
    """The mean PSNR of the patches, each as one tile."""
    RECIPES[name] = recipe
    options = FitOptions(model=name, activation="sine" if name == "fkan" else None)
    blueprint = min(
        list_architectures(options, (32, 32), 3, 1.05), key=lambda b: abs(b.size - SIZE)
    )
    rng, spans = np.random.default_rng(0), Tiling.whole((32, 32))[0]
    tables = [tile_table(patch, spans, rng) for patch in PATCHES]
    with seeded(0):
        batch = TileBatch(blueprint, recipe, tables, rng, torch.device("cpu"))
    for step in range(STEPS):
        batch.step(pace(step, step / STEPS, STEPS))
    return float(np.mean(-10 * np.log10(batch.measure()[0] / PATCHES[0].size)))


def search(name: str) -> None:
    """Double or halve each knob in turn for as long as that helps."""
    best = RECIPES.get(name, Recipe())
    first = top = score(name, best)
    for knob in KNOBS:
        for factor in 2, 0.5:
            start = best
            while (
                found := score(name, trial := best._replace(**{knob: getattr(best, knob) * factor}))
            ) > top + 0.05:
                best, top = trial, found
            if best is not start:
                break
    settings = ", ".join(f"{knob}={getattr(best, knob):g}" for knob in KNOBS)
    print(f"{name}: {settings}: {top:.2f} dB, from {first:.2f}", flush=True)


if __name__ == "__main__":
    for name in sys.argv[1:] or list(MODELS):
        search(name)
