"""Where work runs."""

import os
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext

import numpy as np
import torch

from undula.errors import UndulaError

_MPS = threading.RLock()


def in_turn(device: torch.device) -> AbstractContextManager[object]:
    """Lets one thread at a time use MPS, where all of them share one command buffer."""
    return _MPS if device.type == "mps" else nullcontext()


def run(name: str, function: Callable[..., torch.Tensor], *arrays: np.ndarray) -> np.ndarray:
    """A function of tensors on a device, with arrays in and out. MPS leaves float64 to the CPU."""
    device = torch.device("cpu" if "mps" in name and arrays[0].dtype == np.float64 else name)
    with in_turn(device), torch.no_grad():
        return function(*(torch.tensor(array, device=device) for array in arrays)).cpu().numpy()


def choose_device(name: str, *, fused: bool = False) -> torch.device:
    """`name` is auto, cpu, cuda or mps.

    Auto is the CPU for work that has a `fused` kernel there, and otherwise CUDA where there is one.
    Under torchrun, each process of a machine takes a card of its own.
    """
    present = {"cpu": True, "cuda": torch.cuda.is_available(), "mps": torch.mps.is_available()}
    if name == "auto":
        name = "cuda" if present["cuda"] and not fused else "cpu"
    if not present.get(name):
        raise UndulaError(f"PyTorch finds no {name} device here; use --device cpu.")
    if name == "cuda":
        return torch.device(name, int(os.environ.get("LOCAL_RANK", torch.cuda.current_device())))
    return torch.device(name)
