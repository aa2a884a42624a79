"""Write an HTML report on a model's waves: speeds, residuals and pictures."""

import argparse
from pathlib import Path

from undula.cli.console import add_force_flag, emit
from undula.cli.waves.options import (
    add_device_flags,
    add_latent_size_flag,
    add_model_flag,
    load_model,
)
from undula.files import make_folder


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="DIR")
    add_model_flag(parser)
    add_latent_size_flag(parser)
    text = "the two images to study (default: two that come with scikit-image)"
    parser.add_argument("--images", nargs=2, type=Path, metavar="IMAGE", help=text)
    add_device_flags(parser)
    add_force_flag(parser)


def run(args: argparse.Namespace) -> int:
    from skimage import data

    from undula.export.reports import PAGE, claiming_report
    from undula.waves.analysis import exact_generator
    from undula.waves.photos import read_photo
    from undula.waves.report import write_report

    model = load_model(args.model, args, args.latent_size)
    exact_generator(model)  # Refuses a control before any folder is made.
    photos = [*map(read_photo, args.images)] if args.images else [data.astronaut(), data.coffee()]
    make_folder(args.output)
    title = args.model.resolve().name if args.model else "the bundled model"
    with claiming_report(args.output, force=args.force):
        results = write_report(args.output, model, title, photos)
    page = str(args.output / PAGE)
    emit(results | {"output": page}, f"Wrote {page}", as_json=args.json)
    return 0
