"""Run the ablations of "On the Hidden Waves of Image" at a small scale.

    python benchmarks/waves_ablations.py DATA -o results/ablations [TRAINING FLAGS]

DATA holds photos/train and photos/val. Each variant is one `undula waves train` command. Flags that
this script does not know go to all of them, such as `--steps 20000`. Finished runs are kept.
It prints a Markdown table, and draws reconstructions in waves-ablations.jpg.
"""

import argparse
import contextlib
import sys
from pathlib import Path

import torch
from matplotlib.figure import Figure
from skimage import data

from undula import cli
from undula.waves import HiddenWaves
from undula.waves.evaluation import evaluate
from undula.waves.photos import Photos
from undula.waves.pixels import centre_square, from_bytes, to_bytes

BASE = (
    "--encoder small --decoder small --graphics 0 "
    "--patch 32 --map-size 8 --channels 32 --paths 4 --width 32 --blocks 1 "
    "--crop 2 --batch-size 8 --steps 1000 --learning-rate 0.006 --warmup 0.05 --validations 1"
)
STUDIES = {
    "paths": ["--paths 1", "--paths 2", "", "--paths 8", "--paths 16"],
    "starts": ["--starts centre", "--starts inner", "", "--starts outer", "--starts corners"],
    "speeds and controls": [
        "",
        "--speeds real",
        "--speeds ones",
        "--generator convolution",
        "--generator repetition",
    ],
    "sizes": [
        "--channels 16",
        "--channels 64 --paths 2",
        "--channels 128 --paths 1",
        "--map-size 4",
        "--patch 64 --batch-size 2",
    ],
}


def trained(variant: str, photos: Path, folder: Path, flags: list[str]) -> HiddenWaves:
    output = folder / ("-".join(variant.replace("--", "").split()) or "base")
    command = ["waves", "train", str(photos), "-o", str(output), *BASE.split(), *flags]
    with contextlib.redirect_stdout(sys.stderr):
        if status := cli.main([*command, *variant.split()]):
            sys.exit(status)
    return HiddenWaves.from_pretrained(output)


@torch.no_grad()
def draw(models: dict[str, HiddenWaves], path: Path) -> None:
    photo = from_bytes(centre_square(data.astronaut(), 256))[None]
    figure = Figure(figsize=(10, 8.8), layout="constrained")
    for row, variants in zip(figure.subplots(len(STUDIES), 5), STUDIES.values(), strict=True):
        for axes, variant in zip(row, variants, strict=True):
            axes.imshow(to_bytes(models[variant](photo)[0])[:160, 32:192], interpolation="nearest")
            axes.set_title(variant or "base", fontsize=10)
            axes.set_axis_off()
    figure.savefig(path, dpi=100, pil_kwargs={"quality": 90})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0], allow_abbrev=False)
    parser.add_argument("data", type=Path)
    parser.add_argument("-o", "--output", type=Path, required=True)
    args, flags = parser.parse_known_args()

    variants = dict.fromkeys(variant for study in STUDIES.values() for variant in study)
    models = {v: trained(v, args.data / "photos/train", args.output, flags) for v in variants}
    draw(models, args.output / "waves-ablations.jpg")
    print("| flags | latent size | parameters | PSNR | SSIM |\n| --- | --- | --- | --- | --- |")
    for score in evaluate(
        Photos([args.data / "photos/val"]), [*models.items()], with_baselines=False
    ):
        name = f"`{score.method}`" if score.method else "base"
        size = sum(weight.numel() for weight in models[score.method].parameters())
        print(
            f"| {name} | {score.latent_size:,} | {size:,} | {score.psnr:.2f} | {score.ssim:.3f} |"
        )


if __name__ == "__main__":
    main()
