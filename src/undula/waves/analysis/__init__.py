"""The waves inside a trained model: their speeds, their pictures, and how well they hold."""

from undula.waves.analysis.equations import QUADRANTS, WaveEquations, wave_equations
from undula.waves.analysis.solutions import (
    Residual,
    interpolate,
    path_images,
    path_maps,
    residuals,
    wave_maps,
)

__all__ = [
    "QUADRANTS",
    "Residual",
    "WaveEquations",
    "interpolate",
    "path_images",
    "path_maps",
    "residuals",
    "wave_equations",
    "wave_maps",
]
