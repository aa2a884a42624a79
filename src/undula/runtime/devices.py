"""Where work runs."""

import os

import torch

from undula.errors import UndulaError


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
