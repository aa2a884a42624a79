"""Random weights that cost nothing on the meta device, where a stored model is first built."""

import torch
from torch import nn


def normal(*shape: int, deviation: float = 1.0) -> nn.Parameter:
    """To draw or scale a meta tensor would import PyTorch's compiler, which takes a second."""
    weight = torch.empty(shape)
    return nn.Parameter(weight if weight.is_meta else deviation * torch.randn(shape))
