"""File sizes as people write them."""

import re
from fractions import Fraction
from numbers import Integral

from undula.errors import UndulaError

SLACK = 6
"""Bytes by which a file's true figures may compress worse than the draft that it was sized with."""
_FORM = re.compile(r"(\d{1,15}(?:\.\d{1,15})?|\.\d{1,15})\s*(?:([kmg])(i?))?(?:b|bytes?)?")


def parse_size(size: object) -> int:
    """Bytes from a whole number, or from text such as "50kB", "1.5 MB" or "64KiB"."""
    count = int(size) if isinstance(size, Integral) and not isinstance(size, bool) else 0
    if isinstance(size, str) and (found := _FORM.fullmatch(size.strip().lower())):
        number, prefix, binary = found.groups()
        if prefix or number.isdigit():
            count = int(
                Fraction(number) * (1024 if binary else 1000) ** " kmg".index(prefix or " ")
            )
    if not 0 < count <= 10**12:
        raise UndulaError(f"size is {size!r}; give bytes, as in 20000, 50kB, 1.5MB or 64KiB.")
    return count
