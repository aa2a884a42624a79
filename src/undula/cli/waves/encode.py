"""Turn images into initial conditions, in .und files that `undula render` decodes."""

import argparse
import time
from pathlib import Path

from undula.cli.console import add_force_flag, emit, progress_bar
from undula.cli.waves.options import add_device_flags, add_model_flag, add_refine_flags, load_model
from undula.config.sizes import parse_size
from undula.errors import UndulaError
from undula.files import check_output, claiming


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("images", nargs="+", type=Path, metavar="IMAGE", help="grey or RGB")
    text = "default: beside the image"
    parser.add_argument("-o", "--output", type=Path, metavar="OUT.und", help=text)
    add_model_flag(parser)
    add_refine_flags(parser)
    parser.add_argument("--size", help="the most bytes to store, such as 20kB")
    add_device_flags(parser)
    add_force_flag(parser)


def run(args: argparse.Namespace) -> int:
    size = None if args.size is None else parse_size(args.size)
    outputs = _outputs(args.images, args.output)
    for output in outputs:
        check_output(output, inputs=args.images, force=args.force)
    model = load_model(args.model, args)

    from undula import signals
    from undula.waves.latent import LatentImage

    for image, output in zip(args.images, outputs, strict=True):
        began = time.monotonic()
        with claiming(output, force=args.force), progress_bar(f"Encoding {image.name}") as update:
            latent = LatentImage.encode(
                signals.read(image),
                model,
                refine_steps=args.refine_steps,
                size=size,
                name=str(image),
                progress=lambda done: update(done, "refining"),
            )
            latent.save(output)
        seconds, stored = time.monotonic() - began, output.stat().st_size
        result = latent.report | {"bytes": stored, "seconds": seconds, "output": str(output)}
        quality = "exact" if result["psnr"] is None else f"{result['psnr']:.2f} dB"
        sizes = f"{result['latent_size']:,} numbers, {result['bytes']:,} bytes"
        emit(result, f"{output}: {quality}, {sizes}", as_json=args.json)
    return 0


def _outputs(images: list[Path], output: Path | None) -> list[Path]:
    if output is not None and len(images) > 1:
        raise UndulaError(f"Got {len(images)} images for one output; leave out -o.")
    if output is not None and output.suffix.lower() != ".und":
        raise UndulaError(f"{output} does not end in .und; give an output that does.")
    outputs = [output or image.parent / f"{image.stem}.und" for image in images]
    if len({path.resolve() for path in outputs}) < len(outputs):
        raise UndulaError("Two of the images would share one output; encode them apart with -o.")
    return outputs
