"""The five models on one shape, under the paper's protocol and one budget.

    python benchmarks/shapes_models.py -o docs/images/shapes-models.jpg

The shape is a ribbed trefoil knot, made here. It prints a Markdown table and draws the saved files.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

import undula
from undula.shapes import Mesh, preview

MODELS = ("fkan", "siren", "wire", "incode", "ffn")
PANEL, COLUMNS = 360, 4


def knot(rings: int = 720, sides: int = 96) -> Mesh:
    t = np.linspace(0, 2 * np.pi, rings, endpoint=False)[:, None]
    u = np.linspace(0, 2 * np.pi, sides, endpoint=False)
    path = np.stack(
        [np.sin(t) + 2 * np.sin(2 * t), np.cos(t) - 2 * np.cos(2 * t), -np.sin(3 * t)], 2
    )
    tangents = np.roll(path, -1, 0) - np.roll(path, 1, 0)
    across = np.cross(tangents, [0, 0, 1])
    above = np.cross(tangents, across)
    across, above = (v / np.linalg.norm(v, axis=2, keepdims=True) for v in (across, above))
    radii = (0.58 + 0.06 * np.sin(6 * u + 21 * t))[..., None]
    vertices = path + radii * (np.cos(u)[:, None] * across + np.sin(u)[:, None] * above)
    a = np.arange(rings * sides).reshape(rings, sides)
    b, c, d = np.roll(a, -1, 1), np.roll(a, (-1, -1), (0, 1)), np.roll(a, -1, 0)
    return Mesh(vertices.reshape(-1, 3), np.stack([a, b, c, a, c, d], 2).reshape(-1, 3))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("-o", "--output", type=Path, required=True, help="the picture")
    parser.add_argument("--resolution", type=int, default=128)
    parser.add_argument("--seconds", type=float, default=18, help="of training for each model")
    parser.add_argument("--params", type=int, default=20_000)
    args = parser.parse_args()

    mesh, sheet = knot(), Image.new("RGB", (COLUMNS * PANEL, 2 * PANEL), "white")

    def draw(place: int, shape: object, label: str) -> None:
        top, left = (PANEL * at for at in divmod(place, COLUMNS))
        if shape is not None:
            picture = preview(shape, PANEL, azimuth=10, elevation=15, bounds=mesh.bounds)
            sheet.paste(Image.fromarray(picture), (left, top))
        ImageDraw.Draw(sheet).text((left + 8, top + 4), label, "black", ImageFont.load_default(17))

    draw(0, mesh, "The mesh")
    print("| Model | Preset | Parameters | Epochs | IoU |\n| --- | --- | --- | --- | --- |")
    runs = [("fkan", "tiled"), *((model, "paper") for model in MODELS)]
    for place, (model, preset) in enumerate(runs, 1):
        options = {"model": model, "preset": preset, "resolution": args.resolution}
        with tempfile.TemporaryDirectory() as scratch:
            fitted = undula.fit(mesh, time=args.seconds, params=args.params, **options)
            fitted.save(saved := Path(scratch, "knot.und"))
            field = undula.load(saved)
        iou, epochs = field.report["iou"], field.report["epochs"]
        cells = model.upper(), preset, f"{field.parameter_count:,}", f"{epochs:g}", f"{iou:.5f}"
        print("|", " | ".join(cells), "|", flush=True)
        draw(place, field if iou else None, f"{model.upper()}, {preset}: IoU {iou:.4f}")
    sheet.save(args.output, quality=88)


if __name__ == "__main__":
    main()
