"""Turn images into initial conditions, in .und files that `undula render` decodes."""

import argparse
import time
from pathlib import Path
from typing import TYPE_CHECKING

from undula.cli.console import add_force_flag, emit, progress_bar, say
from undula.cli.waves import options
from undula.config.sizes import parse_size
from undula.errors import UndulaError
from undula.files import check_output, claiming

if TYPE_CHECKING:
    from undula.waves.model import HiddenWaves


def configure(parser: argparse.ArgumentParser) -> None:
    text = "grey or RGB images, or folders of them"
    parser.add_argument("images", nargs="+", type=Path, metavar="IMAGE", help=text)
    text = "a .und file, or a folder for several images (default: beside each image)"
    parser.add_argument("-o", "--output", type=Path, help=text)
    goal = parser.add_mutually_exclusive_group()
    goal.add_argument("--size", help="the most bytes to store, such as 20kB")
    goal.add_argument("--psnr", type=float, metavar="DB", help="the quality to store")
    options.add_latent_size_flag(goal)
    options.add_model_flag(parser)
    options.add_refine_flags(parser)
    options.add_device_flags(parser)
    add_force_flag(parser)


def run(args: argparse.Namespace) -> int:
    from undula.fitting.batch import plan_outputs
    from undula.signals.registry import PICTURE_SUFFIXES

    size = None if args.size is None else parse_size(args.size)
    if not (outputs := plan_outputs(args.images, args.output, only=PICTURE_SUFFIXES)):
        raise UndulaError("No images were found; give images, or folders that hold some.")
    for output in outputs.values():
        check_output(output, inputs=outputs, force=args.force)

    from undula.waves.latent import check_goal
    from undula.waves.pretrained import BUNDLED, CODEC

    coding = size or args.psnr is not None
    source = args.model or (BUNDLED / CODEC if coding else None)
    model, failures = options.load_model(source, args, args.latent_size), []
    check_goal(model, size, args.psnr, args.refine_steps)
    for image, output in outputs.items():
        try:
            _encode(image, output, model, args)
        except UndulaError as error:
            if len(outputs) == 1:
                raise
            say(f"undula: {error}")
            failures.append(str(image))
    if failures:
        raise UndulaError(
            f"{len(failures)} of {len(outputs)} inputs failed: {', '.join(failures)}."
        )
    return 0


def _encode(image: Path, output: Path, model: "HiddenWaves", args: argparse.Namespace) -> None:
    from undula import signals
    from undula.waves.latent import LatentImage

    began = time.monotonic()
    with claiming(output, force=args.force), progress_bar(f"Encoding {image.name}") as update:
        latent = LatentImage.encode(
            signals.read(image),
            model,
            refine_steps=args.refine_steps,
            size=args.size,
            psnr=args.psnr,
            name=str(image),
            progress=lambda done: update(done, "refining"),
        )
        latent.save(output)
    seconds, stored = time.monotonic() - began, output.stat().st_size
    result = latent.report | {"bytes": stored, "seconds": seconds, "output": str(output)}
    quality = "exact" if result["psnr"] is None else f"{result['psnr']:.2f} dB"
    sizes = f"{result['latent_size']:,} numbers, {result['bytes']:,} bytes"
    emit(result, f"{output}: {quality}, {sizes}", as_json=args.json)
