"""Flags and messages that several `undula waves` actions share."""

import argparse
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from undula.cli.console import say
from undula.config import DEVICES
from undula.errors import UndulaError

if TYPE_CHECKING:
    from undula.waves.model import HiddenWaves

REFINE_STEPS = 20
SKIPPED_SHOWN = 5


def add_data_argument(parser: argparse.ArgumentParser) -> None:
    text = "folders of images, or .tar shards"
    parser.add_argument("data", nargs="+", type=Path, metavar="DATA", help=text)


def add_refine_flags(parser: argparse.ArgumentParser) -> None:
    text = f"optimise the initial conditions for each image, in {REFINE_STEPS} steps"
    add = partial(parser.add_argument, dest="refine_steps", default=0)
    add("--refine", action="store_const", const=REFINE_STEPS, help=text)
    add("--refine-steps", type=int, metavar="N", help="the same, in N steps")


def add_threads_flag(parser: argparse._ActionsContainer) -> None:
    parser.add_argument("--threads", type=int, metavar="N", help="CPU threads (default: all cores)")


def add_device_flags(parser: argparse.ArgumentParser) -> None:
    text = "auto is CUDA if present, else the CPU"
    parser.add_argument("--device", choices=DEVICES, default="auto", help=text)
    add_threads_flag(parser)


def add_model_flag(parser: argparse.ArgumentParser) -> None:
    text = "a trained model's folder, or a bundled model's name"
    parser.add_argument("--model", type=Path, metavar="MODEL_DIR", help=text)


def add_latent_size_flag(parser: argparse._ActionsContainer, **form: Any) -> None:
    text = "numbers for 256x256 pixels: such as 2048, 4096, 8192 (the default) or 16384"
    parser.add_argument("--latent-size", type=int, metavar="N", help=text, **form)


def use_threads(threads: int | None) -> None:
    if threads is None:
        return
    if threads < 1:
        raise UndulaError(f"Got {threads} for threads; give a whole number of at least 1.")

    import torch

    torch.set_num_threads(threads)


def load_model(
    source: Path | None, args: argparse.Namespace, latent_size: int | None
) -> "HiddenWaves":
    use_threads(args.threads)

    from undula.runtime.devices import choose_device
    from undula.waves.model import HiddenWaves

    model = HiddenWaves.from_pretrained(source, latent_size=latent_size)
    return model.to(choose_device(args.device))


def report_skipped(reasons: Sequence[str]) -> None:
    if reasons:
        say(f"Unreadable images skipped: {len(reasons):,}.")
    for reason in reasons[:SKIPPED_SHOWN]:
        say(f"  {reason}")
