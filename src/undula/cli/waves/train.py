"""Train a model on images. Repeat the command to resume an interrupted run."""

import argparse
import os
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from undula.cli.console import emit, progress_bar, say
from undula.cli.options import add_flags, given
from undula.cli.waves import options
from undula.errors import UndulaError
from undula.waves.config import PRESETS, Resources, fine_tuning

if TYPE_CHECKING:
    from undula.waves.training.checkpoint import Record


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_data_argument(parser)
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="MODEL_DIR")
    source = parser.add_mutually_exclusive_group()
    text = "the values that other flags override: small (the default) trains on a CPU"
    source.add_argument("--preset", choices=PRESETS, help=text)
    text = "fine-tune this model: a folder, or a bundled model's name such as sizes-1"
    source.add_argument("--from", dest="start", type=Path, metavar="MODEL", help=text)
    options.add_latent_size_flag(parser)
    parser.add_argument("--force", action="store_true", help="replace the run in MODEL_DIR")
    for at, title in enumerate(("model", "training")):
        presets: dict[str, Any] = {name: pair[at] for name, pair in PRESETS.items()}
        add_flags(parser.add_argument_group(title), presets["small"], **presets)
    add_flags(resources := parser.add_argument_group("resources"), Resources, default=Resources())
    options.add_threads_flag(resources)


def run(args: argparse.Namespace) -> int:
    (model, training), start = PRESETS[args.preset or "small"], None
    if args.start:
        from undula.waves.model import HiddenWaves

        start = HiddenWaves.from_pretrained(args.start, latent_size=args.latent_size)
        model, training = start.config, fine_tuning(start.config)
    elif args.latent_size:
        raise UndulaError("--latent-size sizes the --from model; else give --budget or --channels.")
    model = replace(model, **given(args, model))
    changes = given(args, training)
    if changes.keys() & {"steps", "epochs", "time"}:
        changes = {"steps": 0, "epochs": 0, "time": 0} | changes
    configs = model, replace(training, **changes), Resources(**given(args, Resources))
    options.use_threads(args.threads)

    from undula.waves.training.trainer import UNFINISHED, train

    with progress_bar("Training") as update:
        started = False

        def observe(record: "Record", steps: int) -> None:
            nonlocal started
            latest = record.history[-1] if record.history else None
            if not started and record.step:
                say(f"Resuming at step {record.step:,} of {steps:,}.")
            elif latest and latest.step == record.step:
                say(f"Step {record.step:,} of {steps:,}: {latest.psnr:.2f} dB on held-out images.")
            started = True
            update(record.step / steps, f"step {record.step:,}")

        try:
            result = train(
                args.data, args.output, *configs, start=start, force=args.force, observer=observe
            )
        except KeyboardInterrupt:
            if (aside := args.output / UNFINISHED).is_dir():
                say(f"undula: The earlier model is kept, and this run is in {aside}.")
                say("undula: Repeat the command without --force to resume it.")
            raise
    if os.environ.get("RANK", "0") == "0":
        options.report_skipped(result.skipped)
        emit(
            asdict(result) | {"skipped": len(result.skipped), "output": str(args.output)},
            f"{args.output}: {result.psnr:.2f} dB on {result.held_out} held-out images at step "
            f"{result.best_step:,}, with {result.latent_size:,} latent numbers and "
            f"{result.parameters:,} parameters.",
            as_json=args.json,
        )
    return 0
