"""Score the bundled Hidden Waves models: each latent size, the codec, and fine-tuning.

    python benchmarks/waves_quality.py DATA [sizes] [codec] [tuning]

DATA holds kodak/, photos/ and volumes/chris_PD.nii.gz. Time the codec on an idle machine.
"""

import argparse
import tempfile
from pathlib import Path

import nibabel
import numpy as np
import torch
from harness import command, each, kodak, pixels, table, timed
from PIL import Image
from rates import codec_curve, quality_at

from undula.fields.metrics import psnr
from undula.signals import from_array
from undula.waves import HiddenWaves
from undula.waves.evaluation import evaluate
from undula.waves.latent import LatentImage
from undula.waves.photos import Photos
from undula.waves.pixels import capped_psnr, centre_square, from_bytes, to_bytes

SIZES = 2048, 4096, 8192, 16384
MODELS = [*(("sizes-1", n) for n in SIZES), ("whole-1", 4096), ("small-1", 8192)]
RATES = 0.25, 0.5, 1, 2


@torch.no_grad()
def noise_cost(model: HiddenWaves, photos: Photos) -> float:
    """Decibels lost to Gaussian noise of 1% of each latent's deviation, on every fourth photo."""
    torch.manual_seed(0)
    losses = []
    for photo in (centre_square(photos.get(index), 256) for index in range(0, len(photos), 4)):
        latent = model.encode(from_bytes(photo)[None])
        pair = torch.cat([latent, latent + 0.01 * latent.std() * torch.randn_like(latent)])
        losses.append(-np.diff([capped_psnr(photo, each) for each in to_bytes(model.decode(pair))]))
    return float(np.mean(losses))


def sizes(data: Path) -> str:
    models = [(f"`{name}`", HiddenWaves.from_pretrained(name, latent_size=n)) for name, n in MODELS]
    with tempfile.TemporaryDirectory() as folder:
        flags = "--preset", "sizes", "--steps", 1, "--learning-rate", 0, "--validations", 1
        command("waves", "train", data / "photos/train", "-o", folder, *flags)
        models += [("untrained", HiddenWaves.from_pretrained(folder, latent_size=n)) for n in SIZES]
    sets = Photos([data / "photos/val"]), Photos([data / "kodak"])
    validation, squares = (evaluate(photos, models, with_baselines=False) for photos in sets)
    rows = [
        (
            name,
            f"{a.latent_size:,}",
            f"{a.psnr:.2f}",
            f"{a.ssim:.3f}",
            f"{b.psnr:.2f}",
            f"{noise_cost(model, sets[0]):.2f}",
        )
        for (name, model), a, b in zip(models, validation, squares, strict=True)
    ]
    return table(["model", "latent size", "PSNR", "SSIM", "PSNR on Kodak", "lost to noise"], rows)


def codec(data: Path) -> str:
    model, folder = HiddenWaves.from_pretrained("codec-1"), tempfile.TemporaryDirectory()
    file = Path(folder.name, "image.und")

    def through_file(path: Path, rate: float) -> list[float]:
        size = int(rate * (image := pixels(path))[..., 0].size / 8)
        _, encoding = timed(
            lambda: LatentImage.encode(from_array(image), model, size=size).save(file)
        )
        back, decoding = timed(lambda: LatentImage.load(file).decode())
        assert file.stat().st_size <= size
        return [psnr(image, back), quality_at(codec_curve(path, "AVIF"), rate), encoding, decoding]

    found = each(lambda path: {"all": [through_file(path, rate) for rate in RATES]}, kodak(data))
    rows = [
        (
            rate,
            f"{ours.mean():.2f}",
            f"{avif.mean():.2f}".replace("nan", ""),
            f"{np.nanmin(ours - avif):+.2f} to {np.nanmax(ours - avif):+.2f}",
            *(f"{np.median(each):.2f}" for each in seconds),
        )
        for rate, (ours, avif, *seconds) in zip(RATES, found["all"].transpose(1, 2, 0), strict=True)
    ]
    encoding = command("waves", "encode", kodak(data)[0], "-o", file, "--size", "24kB")
    decoding = command("render", file, "-o", file.with_suffix(".png"))
    names = "bits a pixel", "PSNR", "AVIF", "over AVIF on one image", "encoding (s)", "decoding (s)"
    commands = f"As commands: {encoding['wall']:.1f} s and {decoding['wall']:.1f} s."
    return f"{table(names, rows)}\n\n{commands}"


def tuning(data: Path) -> str:
    """The middle fifth of a scan's slices is held out, and two slices on each side go unused."""
    scan = np.asarray(nibabel.load(data / "volumes/chris_PD.nii.gz").dataobj, float)
    slices = np.moveaxis((255 * scan / scan.max()).round().astype(np.uint8), 2, 0)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for number, picture in enumerate(slices):
            beyond = abs(number - len(slices) / 2) - len(slices) / 10
            part = folder / ("held" if beyond < 0 else "unused" if beyond < 2 else "train")
            part.mkdir(exist_ok=True)
            Image.fromarray(picture).save(part / f"{number}.png")
        run = command(
            "waves", "train", folder / "train", "-o", folder / "tuned", "--from", "sizes-1"
        )
        models = [("", HiddenWaves.from_pretrained(each)) for each in (None, folder / "tuned")]
        before, after = evaluate(
            Photos([folder / "held"]), models, side="whole", with_baselines=False
        )
    cost = f"{run['steps']:,} steps and {run['wall']:.0f} s"
    return f"{before.psnr:.2f} dB becomes {after.psnr:.2f}, in {cost}."


if __name__ == "__main__":
    parts = {part.__name__: part for part in (sizes, codec, tuning)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("parts", nargs="*", default=list(parts), help=", ".join(parts))
    args = parser.parse_args()
    for name in args.parts:
        print(f"{name}\n\n{parts[name](args.data)}\n", flush=True)
