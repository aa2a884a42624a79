"""Measure every table and plot of docs/performance.md, and write them into the page.

    pip install '.[all]'
    python benchmarks/performance.py DATA

Run this on an idle machine, under Linux or macOS. Single results go to stderr as JSON.
"""

import argparse
import platform
import re
from pathlib import Path

import features
import kodak
import llvmlite.binding
import numba
import numpy as np
import queries
import rates
import scaling
import science
import torch

import undula

PAGE = Path(__file__).parent.parent / "docs" / "performance.md"


def machine(_: argparse.Namespace) -> str:
    return (
        f"Measured on {torch.get_num_threads()} cores ({platform.machine()}, "
        f"{llvmlite.binding.get_host_cpu_name()}), with Python {platform.python_version()}, "
        f"PyTorch {torch.__version__} and Numba {numba.__version__}."
    )


PARTS = {
    part.__name__: part
    for part in (
        machine,
        *(science.at_equal_psnr, science.at_equal_bound, science.lossless),
        *(rates.photos, rates.default, kodak.upscale, queries.points),
        *(rates.networks, kodak.equal),
        *(scaling.kernel, features.features, kodak.start_up, scaling.large_signals),
    )
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path, help="with the folders that the page lists")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    args = parser.parse_args()
    undula.fit(np.random.default_rng(0).random((40, 40)))  # Compiles, if that is still to do.
    for name in args.parts:
        print(f"{name}\n\n{(text := PARTS[name](args))}\n", flush=True)
        before, _, after = re.split(
            f"(<!-- {name} -->.*<!-- /{name} -->)", PAGE.read_text(), flags=re.S
        )
        PAGE.write_text(f"{before}<!-- {name} -->\n\n{text}\n\n<!-- /{name} -->{after}")
