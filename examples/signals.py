"""The worked examples of docs/signals.md: a scan, a sound, and a photograph with gaps."""

import sys
from pathlib import Path

import nibabel
import numpy as np
import soundfile
from matplotlib.figure import Figure
from nibabel.testing import data_path
from skimage import data

import undula


def show(path: Path, panels: dict[str, np.ndarray]) -> None:
    figure = Figure(figsize=(9, 3.3), layout="constrained")
    for axes, (title, picture) in zip(figure.subplots(1, 3), panels.items(), strict=True):
        axes.imshow(picture, cmap="gray", interpolation="nearest")
        axes.set_title(title)
        axes.set_axis_off()
    figure.savefig(path, dpi=90)


def scan(folder: Path) -> None:
    path = data_path / "anatomical.nii"  # A small MRI volume that nibabel ships.
    source, field = nibabel.load(path).get_fdata(), undula.fit(path)
    panels = {
        "A slice of the scan": source[:, :, 12].T,
        f"The field, {field.report['psnr']:.1f} dB": field.render()[:, :, 12].T,
        "The field at 5x": field.render(scale=5)[:, :, 62].T,
    }
    show(folder / "signals-scan.png", panels)


def sound(folder: Path) -> None:
    rate = 8000
    time = np.arange(rate) / rate
    note = sum(np.sin(2 * np.pi * 220 * k * time) * np.exp(-k * time) / k for k in range(1, 9)) / 3
    soundfile.write(folder / "note.wav", note, rate, "PCM_16")
    field = undula.fit(folder / "note.wav")
    (folder / "note.wav").unlink()
    fine = np.linspace(800, 880, 1000)
    figure = Figure(figsize=(9, 2.6), layout="constrained")
    axes = figure.subplots()
    axes.plot(1000 * fine / rate, field(fine[:, None]).detach() / 2**15, label="the field")
    axes.plot(1000 * time[800:881], note[800:881], "k.", label="the samples")
    axes.set(xlabel="milliseconds", title=f"{field.parameter_count:,} numbers for {rate:,} samples")
    axes.legend(loc="lower left")
    figure.savefig(folder / "signals-sound.png", dpi=90)


def gaps(folder: Path) -> None:
    photo = data.astronaut()[:256, 100:356]
    mask = np.random.default_rng(0).random(photo.shape[:2]) < 0.3
    mask[20:90, 190:250] = False
    panels = {
        "Original": photo,
        f"Measured: {mask.mean():.0%}": photo * mask[..., None],
        "The field": undula.fit(photo, mask=mask).render(),
    }
    show(folder / "signals-gaps.png", panels)


for example in (scan, sound, gaps):
    example(Path(sys.argv[1]))
