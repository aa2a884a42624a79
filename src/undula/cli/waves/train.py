"""Train a model on images. Repeat the command to resume an interrupted run."""

import argparse
import os
from dataclasses import asdict, fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from undula.cli.console import add_json_flag, emit, progress_bar, say
from undula.cli.waves.options import (
    add_data_argument,
    add_threads_flag,
    report_skipped,
    use_threads,
)
from undula.waves.config import PRESETS, Resources

if TYPE_CHECKING:
    from undula.waves.training.checkpoint import Record


def configure(parser: argparse.ArgumentParser) -> None:
    add_data_argument(parser)
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="MODEL_DIR")
    parser.add_argument(
        "--preset",
        choices=PRESETS,
        default="small",
        help="the values that other flags override: small (the default) trains on a CPU",
    )
    parser.add_argument("--force", action="store_true", help="replace the run in MODEL_DIR")
    add_json_flag(parser)
    _add_flags(parser, "model", {name: model for name, (model, _) in PRESETS.items()})
    _add_flags(parser, "training", {name: training for name, (_, training) in PRESETS.items()})
    add_threads_flag(_add_flags(parser, "resources", {"default": Resources()}))


def _add_flags(
    parser: argparse.ArgumentParser, title: str, presets: dict[str, Any]
) -> argparse._ArgumentGroup:
    """One flag for each field of a configuration, with its value in each preset."""
    group = parser.add_argument_group(title)
    for option in fields(next(iter(presets.values()))):
        values = {name: getattr(config, option.name) for name, config in presets.items()}
        if len(set(values.values())) == 1:
            values = {"default": values.popitem()[1]}
        defaults = ", ".join(f"{name}: {value}" for name, value in values.items())
        kind: dict[str, Any] = {"type": option.type, "metavar": "N" if option.type is int else "X"}
        if option.type is bool:
            kind = {"action": "store_true", "default": None}
        elif option.metadata["choices"]:
            kind = {"choices": option.metadata["choices"]}
        flag = "--" + option.name.replace("_", "-")
        group.add_argument(flag, help=f"{option.metadata['help']} ({defaults})", **kind)
    return group


def _given(args: argparse.Namespace, config: Any) -> dict[str, Any]:
    values = {option.name: getattr(args, option.name) for option in fields(config)}
    return {name: value for name, value in values.items() if value is not None}


def run(args: argparse.Namespace) -> int:
    model, training = PRESETS[args.preset]
    model = replace(model, **_given(args, model))
    changes = _given(args, training)
    if changes.keys() & {"steps", "epochs"}:
        changes = {"steps": 0, "epochs": 0} | changes
    training = replace(training, **changes)
    resources = Resources(**_given(args, Resources))
    use_threads(args.threads)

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
                args.data,
                args.output,
                model,
                training,
                resources,
                force=args.force,
                observer=observe,
            )
        except KeyboardInterrupt:
            if (aside := args.output / UNFINISHED).is_dir():
                say(f"undula: The earlier model is kept, and this run is in {aside}.")
                say("undula: Repeat the command without --force to resume it.")
            raise
    if os.environ.get("RANK", "0") == "0":
        report_skipped(result.skipped)
        emit(
            asdict(result) | {"skipped": len(result.skipped), "output": str(args.output)},
            f"{args.output}: {result.psnr:.2f} dB on {result.held_out} held-out images at step "
            f"{result.best_step:,}, with {result.latent_size:,} latent numbers and "
            f"{result.parameters:,} parameters.",
            as_json=args.json,
        )
    return 0
