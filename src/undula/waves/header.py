"""What the header of a Hidden Waves file tells, without PyTorch."""

import math
from collections.abc import Sequence
from typing import Any


def latent_report(
    shape: Sequence[int], encoding: dict[str, Any], model_hash: str
) -> dict[str, Any]:
    """As JSON values, for initial conditions of `shape`."""
    *_, paths, channels = shape = [int(count) for count in shape]
    sizes = {"latent_size": math.prod(shape), "paths": paths, "wave_equations": channels}
    return sizes | encoding | {"model_hash": model_hash}
