"""What a user may ask of a solve."""

from dataclasses import dataclass
from numbers import Integral
from pathlib import Path
from typing import Any

from undula.config.options import Options, option
from undula.errors import UndulaError

FLAGS = {
    "ct": ("angles", "center", "every", "slices"),
    "blur": ("kernel", "mode"),
    "downsample": ("factor", "filter"),
    "mri": ("mask", "maps"),
    "denoise": (),
}
MODES, FILTERS = ("reflect", "mirror", "nearest", "wrap", "constant"), ("area", "bicubic")


def parse_slices(given: str) -> slice:
    try:
        start, stop = (int(end) if end.strip() else None for end in given.split(":"))
    except ValueError:
        raise UndulaError(f"slices is {given!r}; give a range such as 100:120.") from None
    return slice(start, stop)


def parse_shape(given: Any, name: str = "shape") -> tuple[int, ...]:
    sizes = tuple(given) if hasattr(given, "__len__") else (given,)
    if not sizes or not all(isinstance(size, Integral) and int(size) > 0 for size in sizes):
        raise UndulaError(f"{name} is {given!r}; give whole numbers above 0.")
    return tuple(map(int, sizes))


@dataclass(frozen=True, kw_only=True)
class SolveOptions(Options):
    noise: float | None = option(
        float, "X", "deviation of the measurements' noise (default: estimate it)", least=0
    )
    time: float | None = option(float, "SECONDS", "the longest to solve", above=0, most=10**6)
    params: int | None = option(
        int, "N", "give networks of at most so many numbers, not a series", above=0, most=10**12
    )
    seed: int = option(int, "N", "of the random probes and weights", 0, least=0, most=2**63 - 1)
    threads: int | None = option(int, "N", "CPU threads (default: all)", above=0, most=1024)


@dataclass(frozen=True, kw_only=True)
class OperatorOptions(Options):
    operator: str = option(str, None, "what made the measurements", "", choices=tuple(FLAGS))
    angles: str | None = option(
        str, "A", "ct: a count over 180 degrees, START:STOP:STEP in degrees, or a file"
    )
    center: float | None = option(float, "X", "ct: the detector on the axis (default: find it)")
    every: int | None = option(int, "N", "ct: use every Nth view", above=0)
    slices: slice | None = option(parse_slices, "START:STOP", "ct: which ones (default: all)")
    kernel: Path | None = option(Path, "FILE", "blur: the blur of one point")
    mode: str | None = option(
        str, None, "blur: what lies beyond the edges (default: unknown)", choices=MODES
    )
    factor: int | None = option(int, "N", "downsample: along each axis", above=0, most=64)
    filter: str | None = option(str, None, "downsample: how (default: area)", choices=FILTERS)
    mask: Path | None = option(Path, "FILE", "mri: what was measured (default: all but zeros)")
    maps: Path | None = option(Path, "FILE", "mri: the coils' maps (default: estimate them)")

    def __post_init__(self) -> None:
        if not self.operator:
            raise UndulaError(f"There is no --operator; choose one of {', '.join(FLAGS)}.")
        super().__post_init__()
        own = FLAGS[self.operator]
        for name, value in vars(self).items():
            if value is not None and name not in ("operator", *own):
                raise UndulaError(f"--{name} is not for {self.operator}; leave it out.")
        if self.operator in ("blur", "downsample") and getattr(self, own[0]) is None:
            raise UndulaError(f"{self.operator} needs --{own[0]}; give it.")
