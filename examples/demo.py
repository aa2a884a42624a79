"""Fit a photograph, and draw the original, the reconstruction, the error and a 4x zoom."""

import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from skimage import data

import undula

folder = Path(sys.argv[1])
folder.mkdir(exist_ok=True)
photo = data.astronaut()  # Eileen Collins, photographed by NASA; public domain.
undula.fit(photo).save(folder / "astronaut.und")

field = undula.load(folder / "astronaut.und")
rendered = field.render()
error = np.abs(rendered.astype(int) - photo) * 10
panels = {
    f"Original: {photo.size:,} values": photo,
    f"Field: {field.parameter_count:,} numbers, {field.report['psnr']:.1f} dB": rendered,
    "Error, times 10": error.clip(0, 255),
    "The field at 4x": field.render(scale=4, region=[(60, 188), (160, 288)]),
}
figure = Figure(figsize=(16, 4.3), layout="constrained")
for axes, (title, picture) in zip(figure.subplots(1, 4), panels.items(), strict=True):
    axes.imshow(picture)
    axes.set_title(title, fontsize=14)
    axes.set_axis_off()
figure.savefig(folder / "demo.png", dpi=130)
print(f"Wrote {folder / 'demo.png'}")
