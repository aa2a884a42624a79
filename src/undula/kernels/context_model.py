"""The probabilities of a coefficient's bits: a small network in integer arithmetic.

Its hidden layer is fixed, and part of the format. The output layer, one row for each kind of bit,
starts from stored weights and learns from every bit that it codes.
"""

from pathlib import Path
from typing import Any

import numpy as np

from undula.kernels.range_coder import CERTAIN, code_bit, code_raw
from undula.kernels.simd import LANES, inlined, load, relu, store, total

FEATURES, HIDDEN = 28, 2 * LANES
UNARY = 8
ESCAPE, SIGN, LOW_BIT, LAST, OUTPUTS = UNARY, UNARY + 1, UNARY + 2, UNARY + 5, UNARY + 8
"""The output layer's rows. The first UNARY tell whether a magnitude is above 0, 1, 2 and so on."""
MOST_LOGIT = 15 * 32
"""Logits are in 32nds of a bit."""
RATE_SHIFT = 13

WEIGHTS = np.loadtxt(Path(__file__).with_name("context_model.txt"), np.int32)
"""(FEATURES + OUTPUTS, HIDDEN): the hidden layer's row for each feature, then the output layer."""


def _powers() -> np.ndarray:
    powers = [1 << 30]
    while len(powers) <= MOST_LOGIT:
        powers.append(powers[-1] * 1_097_253_708 >> 30)
    return np.array(powers)


POWERS = _powers()
"""2^(30 + n / 32)"""
_RARE = (CERTAIN << 30) // (POWERS + (1 << 30))
LOGISTIC = np.concatenate([_RARE[:0:-1], CERTAIN - _RARE]).astype(np.int32)


@inlined
def hidden_layer(weights: Any, features: Any) -> Any:
    low, high = load(weights, 0) * features[0], load(weights, LANES) * features[0]
    for n in range(1, FEATURES):
        low = low + load(weights, n * HIDDEN) * features[n]
        high = high + load(weights, n * HIDDEN + LANES) * features[n]
    return relu(low >> 6), relu(high >> 6)


@inlined
def code_modelled(stream: Any, weights: Any, hidden: Any, output: int, bit: bool) -> bool:
    at = (FEATURES + output) * HIDDEN
    low, high = load(weights, at), load(weights, at + LANES)
    logit = total((low >> 10) * hidden[0] + (high >> 10) * hidden[1]) + 1024 >> 11
    probability = np.int64(LOGISTIC[min(max(logit, -MOST_LOGIT), MOST_LOGIT) + MOST_LOGIT])
    bit = code_bit(stream, probability, bit)
    error = bit * CERTAIN - probability
    store(weights, at, low + (hidden[0] * error + (1 << RATE_SHIFT - 1) >> RATE_SHIFT))
    store(weights, at + LANES, high + (hidden[1] * error + (1 << RATE_SHIFT - 1) >> RATE_SHIFT))
    return bit


@inlined
def code_number(stream: Any, weights: Any, hidden: Any, shift: int, least: int, number: int) -> int:
    """Its magnitude over 2^shift in unary from `least`, then the bits below that, then its sign."""
    wanted, size = abs(number) >> shift, least
    while size < UNARY and code_modelled(stream, weights, hidden, size, wanted > size):
        size += 1
    if size == UNARY:
        rest, width = wanted - UNARY + 1, 0
        while width < 32 and code_modelled(
            stream, weights, hidden, np.int64(ESCAPE), rest >> width > 1
        ):
            width += 1
        size += (1 << width) + code_raw(stream, width, rest) - 1
    if shift:
        top = abs(number) >> shift - 1 & 1 != 0
        size = 2 * size + code_modelled(stream, weights, hidden, LOW_BIT + min(size, 2), top)
        size = size << shift - 1 | code_raw(stream, shift - 1, abs(number))
    negative = size and code_modelled(stream, weights, hidden, np.int64(SIGN), number < 0)
    return -size if negative else size
