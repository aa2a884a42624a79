"""With no folder for Numba's cache, kernels are compiled all the same."""

import os
import subprocess
import sys

MODULE = """
from numba import float32
from undula.kernels.compiling import compile_kernel

def double(x):
    return 2 * x

print(compile_kernel("test", double, float32)(21))
"""


def test_a_kernel_runs_where_nothing_can_be_cached(tmp_path):
    (tmp_path / "kernel.py").write_text(MODULE)
    (blocked := tmp_path / "__pycache__").touch()  # Not even root can write inside a file.
    places = dict.fromkeys(("HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"), str(blocked))
    command = [sys.executable, tmp_path / "kernel.py"]
    result = subprocess.run(command, env=os.environ | places, capture_output=True, text=True)
    assert result.stdout == "42.0\n"
    assert "NUMBA_CACHE_DIR" in result.stderr
