"""Inverse problems, beside classical methods whose settings are tuned on the truth of each input.

python benchmarks/inverse.py DATA [ct] [tooth] [denoise] [blur] [poisson]
"""

import runpy
import sys
import tempfile
from pathlib import Path

import h5py
import numpy as np
import pydicom
import torch
from harness import IMAGES, command, each, pixels, table, timed
from PIL import Image
from scipy import ndimage
from skimage import restoration, transform

import undula
from undula.formats.projections import read_projections
from undula.operators import Blur, Identity, Radon

ANGLES = np.arange(40) * 4.5


def psnr(truth: np.ndarray, found: np.ndarray, peak: float = 255) -> float:
    return float(10 * np.log10(peak**2 / np.mean((truth - found.astype(float)) ** 2)))


def noisy(clean: np.ndarray, deviation: float) -> np.ndarray:
    return clean + np.random.default_rng(0).normal(0, deviation, clean.shape)


def solved(operator: object, measurements: np.ndarray, seconds: float) -> tuple[np.ndarray, float]:
    field, took = timed(lambda: undula.solve(operator, measurements, time=seconds))
    with tempfile.TemporaryDirectory() as folder:
        field.save(path := Path(folder, "field.und"))
        return undula.open(path).render(), took


def tuned(score: object, weight: float, factor: float = 2**0.5) -> float:
    """The best score on a ladder of weights, climbed from this one."""
    best = score(weight)
    for step in (factor, 1 / factor):
        while (found := score(weight * step)) > best:
            best, weight = found, weight * step
    return best


def total_variation(sinogram: np.ndarray, weight: float, inside: np.ndarray) -> np.ndarray:
    """By FISTA, with no negative values and none outside the circle."""
    radon, probe = Radon(ANGLES), torch.zeros(inside.shape, requires_grad=True)
    views = radon(probe)

    def back(residual: np.ndarray) -> np.ndarray:
        return torch.autograd.grad(views, probe, torch.tensor(residual), True)[0].numpy()

    def primal(base: np.ndarray, dual: np.ndarray) -> np.ndarray:
        divergence = sum(dual[axis] - np.roll(dual[axis], 1, axis) for axis in (0, 1))
        return np.maximum(base + weight * rate * divergence, 0) * inside

    rate = 1 / float(back(radon(np.float32(inside))).max())
    image = ahead = np.zeros(inside.shape, np.float32)
    dual = np.zeros((2, *inside.shape), np.float32)
    for step in range(300):
        base = ahead - rate * back(radon(ahead) - np.float32(sinogram))
        for _ in range(3):
            now = primal(base, dual)
            dual += np.stack([np.roll(now, -1, axis) - now for axis in (0, 1)]) / (
                8 * weight * rate
            )
            dual /= np.maximum(np.hypot(*dual), 1)
        image, before = primal(base, dual), image
        ahead = image + step / (step + 3) * (image - before)
    return image


def head_slice(path: Path) -> dict:
    scan = pydicom.dcmread(path)
    units = pydicom.pixels.apply_modality_lut(scan.pixel_array, scan)
    inside = np.hypot(*np.indices((256, 256)) - 128) <= 128
    truth = transform.downscale_local_mean(np.maximum(units + 1000.0, 0), 2) * inside
    clean = transform.radon(truth, ANGLES, circle=True)
    sinogram, peak = noisy(clean, deviation := 0.01 * clean.max()), truth.max()
    found, seconds = solved(Radon(ANGLES), sinogram, 55)
    image, sart = None, []
    for _ in range(12):
        image = transform.iradon_sart(sinogram, ANGLES, image, clip=(0, np.inf))
        sart.append(psnr(truth, image, peak))
    variation = tuned(
        lambda weight: psnr(truth, total_variation(sinogram, weight, inside), peak),
        float(4 * deviation),
    )
    return {"ours": psnr(truth, found, peak), "sart": max(sart), "tv": variation, "time": seconds}


def ct(data: Path) -> list:
    got = each(head_slice, sorted((data / "medical" / "ct_head_ge").glob("*.dcm"))[3::7])
    peers = {"SART at its best round": "sart", "Tuned total variation": "tv"}
    return rows("Four 256² head slices, 40 views, noise of 1% of the largest ray", got, peers)


def denoise(data: Path) -> list:
    def measure(path: Path) -> dict:
        given = noisy(truth := pixels(path).astype(float), 25)
        found, seconds = solved(Identity(), given, 28)
        peer = tuned(lambda w: psnr(truth, restoration.denoise_tv_chambolle(given, w)), 18, 1.1)
        return {"ours": psnr(truth, found), "tv": peer, "time": seconds}

    got = each(measure, set12(data))
    published = ["", "", "BM3D, as published: 30.0 dB", "", ""]
    return [*rows("Set12, noise of deviation 25", got, {"Tuned total variation": "tv"}), published]


def blur(data: Path) -> list:
    with h5py.File(data / "inverse" / "Levin09.mat") as file:
        kernels = [file[reference][()].T for reference in file["kernels"][()].ravel()]

    def measure(path: Path) -> dict:
        truth, kernel = pixels(path).astype(float), kernels[(int(path.stem) - 1) % len(kernels)]
        given = noisy(ndimage.convolve(truth, kernel, mode="wrap"), 2.55)
        found, seconds = solved(Blur(kernel), given, 28)
        peer = tuned(lambda w: psnr(truth, restoration.wiener(given, kernel, w, clip=False)), 0.004)
        return {"ours": psnr(truth, found), "wiener": peer, "time": seconds}

    got = each(measure, set12(data))
    return rows("Set12, Levin's kernels in turn, noise of 1%", got, {"Tuned Wiener": "wiener"})


def set12(data: Path) -> list[Path]:
    return sorted((data / "inverse" / "set12").glob("*.png"))


def rows(task: str, got: dict[str, np.ndarray], peers: dict[str, str]) -> list:
    lines = [
        [
            "",
            "",
            f"{name}: {got[key].mean():.2f} dB",
            f"{(got['ours'] - got[key]).min():.2f} dB",
            "",
        ]
        for name, key in peers.items()
    ]
    lines[0][:2], lines[0][4] = (task, f"{got['ours'].mean():.2f} dB"), f"{got['time'].max():.0f} s"
    return lines


def tooth(data: Path) -> list:
    """With no truth, each slice is scored on the views that it was not given."""
    source = data / "inverse" / "tooth.h5"
    with tempfile.TemporaryDirectory() as folder:
        flags = "--operator", "ct", "--every", 4, "--slices", "0:1"
        result = command("solve", source, *flags, "-o", path := Path(folder, "tooth.und"))
        ours, center = undula.open(path).render(), result["solved"]["center"]
    (sinogram,), angles = read_projections(source, slice(0, 1))
    centred = ndimage.shift(sinogram, (len(sinogram) // 2 - center, 0), mode="nearest")
    whole, quarter = (transform.iradon(centred[:, ::n], angles[::n]) for n in (1, 4))
    picture = np.hstack([image[120:540, 120:540] for image in (whole, quarter, ours)])
    grey = np.uint8(np.clip(picture / picture.max() * 320 + 25, 0, 255))
    Image.fromarray(grey).save(IMAGES / "inverse-tooth.jpg", quality=85)
    unseen = np.arange(len(angles)) % 4 > 0
    radon, views = Radon(angles[unseen], center), sinogram[:, unseen]
    own, peer = (psnr(views, radon(image), views.max()) for image in (ours, quarter))
    task, against = "A tooth from 46 of 181 views, scored on the rest", "Filtered back-projection"
    figures = f"{against}: {peer:.2f} dB", f"{own - peer:.2f} dB", f"{result['wall']:.0f} s"
    return [[task, f"{own:.2f} dB", *figures]]


def poisson(_: Path) -> list:
    example = runpy.run_path(str(Path(__file__).parent.parent / "examples" / "poisson.py"))
    field, seconds = timed(example["solve"])
    error = f"{example['error'](field):.3%}"
    return [["Poisson's equation, largest error", error, "", "", f"{seconds:.0f} s"]]


if __name__ == "__main__":
    parts = {part.__name__: part for part in (ct, tooth, denoise, blur, poisson)}
    undula.solve(Radon(ANGLES), noisy(np.zeros((16, 40)), 1))  # So that no time includes compiling.
    found = [row for name in sys.argv[2:] or parts for row in parts[name](Path(sys.argv[1]))]
    print(table(["Task", "Undula", "Peer", "Least lead", "Longest time"], found))
