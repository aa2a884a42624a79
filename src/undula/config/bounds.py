"""Error bounds as people write them: 0.05, "0.1%" of a channel's range, or "T=0.05,U=2%"."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from undula.errors import UndulaError


def parse_bounds(given: Any) -> float | str:
    """A plain number, or else text in one spelling, which a file's report can hold.

    A mapping goes by channel name or number, and a sequence has one bound for each channel.
    """
    try:
        if isinstance(given, str):
            pairs: Any = split_bounds(given)
        elif isinstance(given, Mapping):
            pairs = list(given.items())
        elif isinstance(given, Iterable) and getattr(given, "shape", None) != ():
            pairs = list(enumerate(given))
        else:
            pairs = [("", given)]
        bounds = {str(name).strip(): _bound(value) for name, value in pairs}
        if not 0 < len(bounds) == len(pairs) or "," in "".join(bounds):
            raise ValueError
        if "" in bounds and len(bounds) > 1:  # Most likely a decimal comma.
            raise ValueError
    except (TypeError, ValueError, OverflowError):
        raise UndulaError(
            f"max_error is {given!r}; give a number of at least 0, a share of the range such as "
            "0.1%, or one of these for each channel, as in 0=0.05,1=2%."
        ) from None
    return bounds.get("", ",".join(f"{name}={bound}" for name, bound in sorted(bounds.items())))


def split_bounds(bounds: float | str) -> list[tuple[str, str]]:
    """Each name and its bound. One for all channels has an empty name."""
    return [part.rpartition("=")[::2] for part in str(bounds).split(",")]


def resolve_bounds(
    bounds: float | str, ranges: Sequence[float], names: Sequence[str] = ()
) -> list[float]:
    """What `parse_bounds` gave, as one bound for each channel in that channel's units."""
    pairs = split_bounds(bounds)
    numbers = [str(number) for number in range(len(ranges))]
    texts = [pairs[0][1]] * len(ranges)
    if pairs[0][0]:
        places = {name: at for keys in (numbers, names) for at, name in enumerate(keys)}
        found = {places.get(name): text for name, text in pairs}
        if None in found or not len(found) == len(pairs) == len(ranges):
            raise UndulaError(
                f"max_error names {', '.join(name for name, _ in pairs)}; "
                f"give one bound for each of the channels {', '.join(names or numbers)}."
            )
        texts = [found[at] for at in range(len(ranges))]
    return [
        float(text[:-1]) / 100 * float(span) if text.endswith("%") else float(text)
        for text, span in zip(texts, ranges, strict=True)
    ]


def _bound(value: Any) -> float | str:
    relative = isinstance(value, str) and value.strip().endswith("%")
    number = float(value.strip()[:-1] if relative else value)
    if isinstance(value, bool) or not 0 <= number < math.inf:
        raise ValueError
    return f"{number}%" if relative and number else abs(number)
