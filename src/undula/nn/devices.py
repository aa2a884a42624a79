"""Evaluating on a device, from any thread."""

import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext

import numpy as np
import torch

_MPS = threading.RLock()


def in_turn(device: torch.device) -> AbstractContextManager[object]:
    """Lets one thread at a time use MPS, where all of them share one command buffer."""
    return _MPS if device.type == "mps" else nullcontext()


def run(name: str, function: Callable[..., torch.Tensor], *arrays: np.ndarray) -> np.ndarray:
    """A function of tensors on a device, with arrays in and out. MPS leaves float64 to the CPU."""
    device = torch.device("cpu" if "mps" in name and arrays[0].dtype == np.float64 else name)
    with in_turn(device), torch.no_grad():
        return function(*(torch.tensor(array, device=device) for array in arrays)).cpu().numpy()
