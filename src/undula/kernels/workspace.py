"""Where a tile's matrices lie in memory while the kernel runs: one block that fits in L2."""

from functools import lru_cache

import numpy as np

from undula.kernels.matrices import MATRIX
from undula.kernels.network import Network
from undula.kernels.simd import LANES

_ROLES = (
    "weight",
    "input",  # What the layer reads, (inputs, points), over a row of ones if it has a bias.
    "output",  # What it writes. The cosine of that replaces it, and then the loss's gradient.
    "sine",  # Fourier layer only: the sine of the output.
    "delta",  # Fourier layer only: the loss's gradient by the output.
    "gradient",
    "mean",  # SOAP's moments, in the rotated basis.
    "square",
    "scratch",
    "rotated",
    "clean",  # With rounding, the weights without their noise.
    "unit",
    "inverse_unit",  # The inverse of the unit, or zero.
    "free",  # 1, or 0 once frozen.
    "slope",  # Of the magnitudes. Later in a step, the optimiser's move.
    "left_covariance",
    "left_basis",
    "left_scratch",
    "right_covariance",
    "right_basis",
    "right_scratch",  # Between refreshes, the transpose of the right basis.
)
_LIKE_WEIGHT = _ROLES[_ROLES.index("gradient") : _ROLES.index("left_covariance")]
LAYER = np.dtype([(role, MATRIX) for role in _ROLES])


class Workspace:
    """Zeroed memory, and `layers`, which points into it and is valid while this object lives.

    There is a layer for each of the network's matrices and a last one, of which only `input` is
    used, for the Fourier layer's cosines.
    """

    def __init__(
        self, network: Network, split: int, rows: int, lanes: int, training: bool = True
    ) -> None:
        table, floats = _lay_out(network, split, rows, lanes, training)
        self._memory = np.zeros(floats + LANES, np.float32)
        table = table.copy()
        table[..., 0] += -(-self._memory.ctypes.data // 64) * 64
        self.layers = table.reshape(len(table), -1).view(LAYER)[:, 0]


@lru_cache(4096)
def _lay_out(
    network: Network, split: int, rows: int, lanes: int, training: bool
) -> tuple[np.ndarray, int]:
    floats = 0

    def matrix(height: int, columns: int) -> tuple[int, int, int, int]:
        nonlocal floats
        stride = -(-columns // LANES) * LANES
        if stride % 128 == 0:  # Such rows would all compete for a few cache sets.
            stride += LANES
        start, floats = floats, floats + -(-height // 4) * 4 * stride
        return 4 * start, height, columns, stride

    axes, width = len(network.harmonics), network.widths[0]
    by_row, by_lane = (
        {role: matrix(width, count) for role in ("output", "sine", "delta")}
        for count in (rows, lanes)
    )
    layers = []
    for index, (inputs, outputs) in enumerate(network.shapes):
        if index < axes:
            layer = dict(by_row if index < split else by_lane)
            layer["input"] = matrix(inputs, rows if index < split else lanes)
        else:
            layer = {"input": matrix(inputs, rows * lanes), "output": matrix(outputs, rows * lanes)}
        layer["weight"] = matrix(inputs, outputs)
        for role in _LIKE_WEIGHT if training else ():
            layer[role] = matrix(inputs, outputs)
        for side, size in (("left", inputs), ("right", outputs)) if training else ():
            for role in ("covariance", "basis", "scratch"):
                layer[f"{side}_{role}"] = matrix(size, size)
        layers.append(layer)
    layers.append(by_row | {"input": matrix(width, rows * lanes)})
    table = [[layer.get(role, (0, 0, 0, 0)) for role in _ROLES] for layer in layers]
    return np.array(table, np.int64), floats
