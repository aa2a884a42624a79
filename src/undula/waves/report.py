"""`undula waves inspect`: one self-contained HTML page, and its numbers as JSON."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch
from matplotlib import colormaps
from matplotlib.figure import Figure

from undula.export.reports import write_page
from undula.waves import analysis
from undula.waves.analysis import Residual, WaveEquations
from undula.waves.model import HiddenWaves
from undula.waves.pixels import capped_psnr, centre_square, from_bytes, to_bytes

WAVES_SHOWN, INTERPOLATIONS = 8, 6


@torch.no_grad()
def write_report(
    folder: Path, model: HiddenWaves, title: str, photos: Sequence[np.ndarray]
) -> dict[str, Any]:
    """Study `model` on two 8-bit RGB photos. Returns what results.json holds."""
    equations = analysis.wave_equations(model)
    squares = np.stack([centre_square(photo, model.config.image_side) for photo in photos])
    with model.evaluating():
        latent = model.encode(from_bytes(squares).to(model.device))
    first, second = latent.split(1)
    measured = analysis.residuals(model, latent, equations)
    blends = to_bytes(analysis.interpolate(model, first, second, INTERPOLATIONS)[:, 0])
    results = {
        "model_hash": model.fingerprint(),
        "config": asdict(model.config),
        "starts": analysis.exact_generator(model).starts,
        "parameters": sum(weight.numel() for weight in model.parameters()),
        "latent_size": first.numel(),
        "psnr": capped_psnr(squares[0], blends[0, : len(squares[0]), : len(squares[0])]),
        "quadrants": {name: _summary(equations[name], measured.get(name)) for name in equations},
        "matrices": {
            name: _comparison(each, latent, squares)
            for name, each in ({"trained": model} | analysis.controls(model)).items()
        },
    }
    shown = next((name for name in reversed(equations) if name in measured), "up-left")
    pictures = {
        "original": squares[0],
        "speeds": _speeds_chart(equations),
        "waves": _wave_pictures(model, first, equations[shown]),
        "paths": to_bytes(analysis.path_images(model, first)[:, 0]),
        "blends": blends,
    }
    write_page(folder, "waves.html", results, title=title, wave_quadrant=shown, **pictures)
    return results


def _comparison(model: HiddenWaves, latent: torch.Tensor, photos: np.ndarray) -> dict[str, Any]:
    """The median residual of the paths' maps over all waves and quadrants, and the mean PSNR."""
    found = analysis.residuals(model, latent, analysis.wave_equations(model))
    waves = np.ravel([residual.paths for residual in found.values()])
    waves, rebuilt = waves[np.isfinite(waves)], to_bytes(model.decode(latent, photos.shape[1:3]))
    return {
        "residual": float(np.median(waves)) if waves.size else None,
        "psnr": float(np.mean([*map(capped_psnr, photos, rebuilt)])),
    }


def _summary(equations: WaveEquations, residual: Residual | None) -> dict[str, Any]:
    """One quadrant as JSON values. A speed is [real, imaginary]; a residual is the median."""

    def pairs(speeds: np.ndarray) -> list[list[float]]:
        return [[speed.real, speed.imag] for speed in speeds[np.isfinite(speeds)].tolist()]

    def finite(value: float) -> float | None:
        return float(value) if math.isfinite(value) else None

    def median(kind: str) -> float | None:
        waves = getattr(residual, kind) if residual else None
        return None if waves is None else finite(np.median(waves))

    return {
        "invertible": equations.invertible,
        "b_condition": finite(equations.b_condition),
        "diagonalisable": equations.diagonalisable,
        "eigenvector_condition": finite(equations.eigenvector_condition),
        "residual": {kind: median(kind) for kind in ("increments", "paths", "summed")},
        "speeds": pairs(equations.speeds),
        "zero_mean_speeds": pairs(equations.zero_mean_speeds),
    }


def _speeds_chart(equations: Mapping[str, WaveEquations]) -> Figure:
    figure = Figure(figsize=(12, 3.5), layout="constrained")
    circle = np.exp(2j * np.pi * np.linspace(0, 1, 200))
    for axes, (name, quadrant) in zip(figure.subplots(1, 4), equations.items(), strict=True):
        speeds, restricted = quadrant.speeds, quadrant.zero_mean_speeds
        size = 6 if len(speeds) <= 64 else 2
        axes.plot(circle.real, circle.imag, color="0.75", linewidth=1)
        axes.plot(speeds.real, speeds.imag, "o", markersize=size, label="the paper's speeds")
        axes.plot(restricted.real, restricted.imag, "x", markersize=size, label="zero-mean speeds")
        # A few speeds can be huge. Beyond the unit square, the axes are logarithmic.
        limit = 1.5 * np.nanmax(np.abs([2, *speeds, *restricted]))
        for set_scale in (axes.set_xscale, axes.set_yscale):
            set_scale("symlog", linthresh=1, linscale=1.5)
        axes.set(title=name, xlabel="real", xlim=(-limit, limit), ylim=(-limit, limit))
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_formatter("{x:g}")
        axes.set_box_aspect(1)
        axes.grid(alpha=0.25)
    figure.axes[0].set_ylabel("imaginary")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=2)
    return figure


def _wave_pictures(
    model: HiddenWaves, latent: torch.Tensor, equations: WaveEquations
) -> list[tuple[complex, np.ndarray]]:
    """The strongest waves' speeds and real parts, less those of a plain grey image."""
    if not equations.diagonalisable:
        return []
    latents = torch.cat([model.unpacked(latent), analysis.grey_latent(model, latent)])
    image, grey = analysis.wave_maps(model, latents, equations)
    waves = (image - grey).real
    # Waves of conjugate speeds have the same real part.
    strongest = [k for k in np.argsort(-waves.std((1, 2))) if equations.speeds[k].imag >= 0]
    pictures = []
    for k in strongest[:WAVES_SHOWN]:
        scale = np.quantile(np.abs(waves[k]), 0.99) or 1.0
        colours = colormaps["RdBu_r"](0.5 + waves[k] / (2 * scale), bytes=True)
        pictures.append((complex(equations.speeds[k]), colours))
    return pictures
