"""Score models on a set of images, beside DCT and wavelet baselines."""

import argparse
from dataclasses import asdict
from pathlib import Path

from undula.cli.console import emit, progress_bar
from undula.cli.waves import options

LARGEST_SIDE = 8192


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_data_argument(parser)
    text = "a trained model; repeat the flag to compare several (default: the bundled one)"
    parser.add_argument("--model", type=Path, action="append", metavar="MODEL_DIR", help=text)
    options.add_latent_size_flag(parser, nargs="+", action="extend")
    text = "pixels of each image's centre square, or `whole` for the image as it is (default: 256)"
    parser.add_argument("--side", type=_side, metavar="N", help=text)
    text = "order the whole-image DCT by its energy on these images (default: by a power law)"
    parser.add_argument("--train-data", type=Path, metavar="DATA", help=text)
    parser.add_argument("--no-baselines", action="store_true", help="score only the models")
    options.add_refine_flags(parser)
    options.add_device_flags(parser)


def _side(text: str) -> int | str:
    if text != "whole" and not (text.isdecimal() and 1 <= int(text) <= LARGEST_SIDE):
        raise argparse.ArgumentTypeError(f"{text!r} is not `whole` or 1 to {LARGEST_SIDE} pixels")
    return text if text == "whole" else int(text)


def run(args: argparse.Namespace) -> int:
    from undula.waves.evaluation import evaluate
    from undula.waves.photos import Photos

    photos = Photos(args.data, cache_bytes=0)
    training_photos = Photos([args.train_data], cache_bytes=0) if args.train_data else None
    models = [
        (f"Hidden Waves ({source or 'bundled'})", options.load_model(source, args, latent_size))
        for source in args.model or [None]
        for latent_size in args.latent_size or [None]
    ]
    with progress_bar("Scoring") as update:
        scores = evaluate(
            photos,
            models,
            side=args.side,
            with_baselines=not args.no_baselines,
            training_photos=training_photos,
            refine_steps=args.refine_steps,
            progress=lambda done: update(done, ""),
        )
    options.report_skipped(list(photos.skipped.values()))

    images = len(photos) - len(photos.skipped)
    width = max(len(score.method) for score in scores)
    lines = [f"{f'Mean of {images:,} images':{width}}  latent size   PSNR    SSIM"]
    lines += [
        f"{score.method:{width}}  {score.latent_size:11,}  {score.psnr:5.2f}  {score.ssim:.4f}"
        for score in sorted(scores, key=lambda score: (score.latent_size, score.psnr))
    ]
    rows = [asdict(score) for score in scores]
    result = rows[0] | {"images": images, "skipped": len(photos.skipped), "scores": rows}
    emit(result, "\n".join(lines), as_json=args.json)
    return 0
