"""Fit a field to each input, and save it as a .und file."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from undula.cli.console import add_force_flag, add_json_flag, emit, progress_bar, say
from undula.cli.options import add_fit_flags, fit_options
from undula.config import FitOptions
from undula.errors import UndulaError
from undula.files import SetAside, claiming

if TYPE_CHECKING:
    from undula.api import Subject
    from undula.fields.field import Field
    from undula.fitting.problem import Problem
    from undula.runtime.processes import Processes


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("inputs", nargs="+", type=Path, metavar="INPUT", help="files or folders")
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        help="a .und file, or a folder for several inputs (default: beside each input)",
    )
    add_fit_flags(parser)
    parser.add_argument("--mask", type=Path, metavar="FILE", help="fit only where it is not zero")
    add_force_flag(parser)
    add_json_flag(parser)


def run(args: argparse.Namespace) -> int:
    from undula.cli.batch import plan_outputs

    options = fit_options(args)
    outputs = plan_outputs(args.inputs, args.output, args.mask)
    from undula.runtime.devices import choose_device
    from undula.runtime.processes import joining

    try:
        with joining(choose_device(options.device, fused=options.fused)) as processes:
            if len(outputs) == 1:
                _fit_together(*next(iter(outputs.items())), options, args, processes)
            else:
                _fit_apart(outputs, options, args, processes)
    except _Saved:
        return 130
    return 0


class _Saved(Exception):
    """Ctrl-C, already dealt with."""


def _fit_apart(
    outputs: dict[Path, Path], options: FitOptions, args: argparse.Namespace, processes: "Processes"
) -> None:
    """Each process takes every so many of the inputs."""
    failures = []
    for source, output in list(outputs.items())[processes.rank :: processes.count]:
        try:
            _fit_one(source, output, options, args)
        except UndulaError as error:
            failures.append(str(source))
            say(f"undula: {error}")
            if args.json:
                emit({"input": str(source), "error": str(error)}, "", as_json=True)
    # All wait here, since torchrun would end the others as soon as one exits with an error.
    failures = [name for share in processes.gather(failures) for name in share]
    if failures and processes.leads:
        raise UndulaError(
            f"{len(failures)} of {len(outputs)} inputs failed: {', '.join(failures)}."
        )


def _fit_together(
    source: Path,
    output: Path,
    options: FitOptions,
    args: argparse.Namespace,
    processes: "Processes",
) -> None:
    """The processes share the tiles of one input."""
    from undula.api import SampledSubject, open_subject
    from undula.fitting import distributed
    from undula.fitting.driver import choose_threads

    def pose() -> "Problem":
        subject = open_subject(source, args.mask, options)
        assert isinstance(subject, SampledSubject)
        return subject.pose()

    if not processes.leads:
        distributed.assist(processes, choose_threads(options), pose)
        return
    try:
        _fit_one(source, output, options, args, processes if processes.count > 1 else None)
    finally:
        distributed.dismiss(processes)


def _fit_one(
    source: Path,
    output: Path,
    options: FitOptions,
    args: argparse.Namespace,
    processes: "Processes | None" = None,
) -> None:
    from undula.api import Runtime, open_subject
    from undula.cli.summary import describe_quality, describe_signal, summarise
    from undula.fitting.checkpoint import Checkpoint
    from undula.fitting.driver import Interrupted, Status, choose_threads

    subject = open_subject(source, args.mask, options)
    field = None if args.force else _finished(output, subject, options)
    skipped, resumed = field is not None, 0
    if field is None:
        with claiming(output, inputs=[source, args.mask or source], force=args.force) as claim:
            workers = choose_threads(options) * (processes.count if processes else 1)
            checkpoint = Checkpoint(output, subject.fingerprint, options, workers)
            if checkpoint.seconds:
                say(
                    f"undula: Resuming {source} after {checkpoint.seconds:.0f} s of an earlier fit."
                )
            with progress_bar(source.name) as update:

                def progress(status: Status) -> None:
                    quality = f"IoU {status.iou:.4f}" if status.iou else ""
                    update(status.done, f"{status.psnr:.1f} dB" if status.psnr else quality)

                try:
                    field = subject.fit(progress, Runtime(checkpoint, processes))
                except Interrupted as interruption:
                    field = interruption.field
            claim.replace &= not field.report["interrupted"]
            try:
                field.save(output)
            except SetAside as aside:
                if not field.report["interrupted"]:
                    raise
                say(f"undula: {output} is kept, as this fit did not end.")
                output = aside.path
            resumed = checkpoint.recalled
            if not field.report["interrupted"]:
                checkpoint.discard()

    result = {"input": str(source), "output": str(output)} | summarise(field, output)
    result |= {"seconds": round(field.seconds or 0, 3), "skipped": skipped, "resumed": resumed}
    how = "already fitted" if skipped else f"{field.seconds:.1f} s"
    text = (
        f"{output}: {describe_signal(result)}; {describe_quality(result)}, "
        f"{result['parameters']:,} parameters, {result['bytes']:,} bytes, {how}"
    )
    emit(result, text, as_json=args.json)
    if result["interrupted"]:
        say(f"undula: Interrupted; saved the best field so far to {output}.")
        raise _Saved
    if result["reached"] is False:
        say(f"undula: {source} did not reach the goal; {output} holds the best result.")


def _finished(output: Path, subject: "Subject", options: FitOptions) -> "Field | None":
    """The field at `output`, if it is a completed fit of the same input and options."""
    from undula.fields.loading import open_field
    from undula.storage.container import read_container

    try:
        field = open_field(output, read_container(output))
    except UndulaError:
        return None
    same = {"fingerprint": subject.fingerprint, "options": options.recipe(), "interrupted": False}
    return field if all(field.report.get(key) == value for key, value in same.items()) else None
