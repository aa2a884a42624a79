"""In which precision and portions a model trains on a device."""

import torch

from undula.waves.config import ModelConfig

HOST_BYTES = 4 << 30
"""What one forward and backward pass may take of memory that other programs share."""
BYTES_PER_MAP_VALUE = 100
"""Training memory for each number in the paths' maps: the paper preset's 40, and a margin."""


def choose_precision(name: str, device: torch.device) -> torch.dtype:
    """Auto is a half precision only where the hardware computes in it; emulation is far slower."""
    if name != "auto":
        return getattr(torch, name)
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
        return torch.bfloat16 if native else torch.float16
    if device.type == "cpu" and torch.cpu.get_capabilities().get("avx512_bf16"):
        return torch.bfloat16
    return torch.float32


def choose_micro_batch(config: ModelConfig, patches: int, device: torch.device) -> int:
    """How many crops of `patches` patches should fit in one pass."""
    budget = HOST_BYTES
    if device.type == "cuda":
        budget = torch.cuda.get_device_properties(device).total_memory * 3 // 4
    values = patches * config.paths * config.map_size**2 * config.channels
    return max(budget // (BYTES_PER_MAP_VALUE * values), 1)
