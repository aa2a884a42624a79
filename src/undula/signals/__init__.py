"""Signals, and the files that they come from and go to."""

from undula.signals.arrays import from_array
from undula.signals.format import Format
from undula.signals.limits import check_input_size, check_output_size
from undula.signals.registry import (
    SUFFIXES,
    check_writable,
    read,
    register_format,
    stem,
    write,
    write_windows,
    written_shape,
)
from undula.signals.signal import Description, Grid, Levels, Signal, to_values

__all__ = [
    "SUFFIXES",
    "Description",
    "Format",
    "Grid",
    "Levels",
    "Signal",
    "check_input_size",
    "check_output_size",
    "check_writable",
    "from_array",
    "read",
    "register_format",
    "stem",
    "to_values",
    "write",
    "write_windows",
    "written_shape",
]
