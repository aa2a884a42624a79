"""Write each golden file of format 2 that is missing, and record its values. It replaces none.

python tests/storage/record_golden.py
"""

import tempfile
from pathlib import Path

import imagecodecs
import numpy as np
import trimesh
import xarray
from skimage import data
from test_golden import GOLDEN, readings

import undula


def waves(*shape, period=9.0, noise=0.0):
    smooth = np.sin(2 * np.pi / period * np.sqrt(np.square(np.indices(shape) + 3).sum(0)))
    return np.float32(smooth + np.random.default_rng(0).normal(0, noise, shape))


def solid():
    mesh = trimesh.creation.icosphere(2).apply_scale([1, 0.7, 0.5])
    mesh.visual.vertex_colors = np.uint8(128 + 100 * mesh.vertices)
    return mesh


def cases(folder):
    """By name, a source and the options of its fit."""
    gaps = np.where(np.eye(12, 16), np.nan, waves(12, 16))
    imagecodecs.imwrite(light := folder / "light.hdr", np.exp(3 * waves(12, 16, 3, period=20)))
    dataset = xarray.Dataset(
        {"T": (("y", "x"), waves(30, 40, period=25))},
        {"y": np.arange(30, dtype=np.int16) ** 2, "x": np.linspace(0, 1, 40)},
        {"title": "Waves"},
    )
    return {
        "series-picture": (data.astronaut()[80:112, 180:212], {"psnr": 32}),
        "series-sound": (waves(1500, period=40) * np.geomspace(1, 0.003, 1500, dtype="f4"), {}),
        "series-chunks": (waves(90, 80, 80, period=300), {"psnr": 35}),
        "series-bounded": (np.int16(100 * waves(20, 24, noise=0.03)), {"max_error": 2}),
        "series-gaps": (gaps, {"derivatives": 1}),
        "light": (light, {}),
        "samples": (np.int16(np.indices((16, 20)).prod(0) * 37), {"max_error": 0}),
        "tiled": (waves(64, 96, period=14), {"params": 1500, "epochs": 30}),
        "sum": (waves(12, 16, noise=0.05), {"epochs": 1}),
        "corrected": (waves(12, 16, noise=0.05), {"max_error": 0.05, "series": False}),
        "modules": (waves(12, 16), {"model": "siren", "params": 150, "epochs": 30}),
        "shape": (solid(), {"resolution": 20, "iou": 0.98}),
        "labels": (np.uint16(np.indices((16, 20)).sum(0) // 7 * 300), {"labels": True}),
        "dataset": (dataset, {"max_error": "1%"}),
    }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        for name, (source, options) in cases(Path(folder)).items():
            if not (path := GOLDEN / f"{name}.und").exists():
                undula.fit(source, **options).save(path)
                np.savez_compressed(path.with_suffix(".npz"), **readings(undula.open(path)))
