"""One optimiser step, in the precision and portions that suit a device, and its tensors."""

import math
from collections import defaultdict
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from undula.nn.soap import SoapOptimiser
from undula.runtime.processes import Processes
from undula.waves.config import ModelConfig, Resources, TrainingConfig
from undula.waves.model import HiddenWaves
from undula.waves.nn.pyramid import Blocks
from undula.waves.training.objective import Objective

HOST_BYTES = 4 << 30
"""What one forward and backward pass may take of memory that other programs share."""
BYTES_PER_MAP_VALUE = 100
"""Training memory for each number in the paths' maps: the paper preset's 40, and a margin."""
LINEAR_SHARE = 0.2
"""Of the learning rate, for a pyramid's linear layers. They start well, and at the rate that its
blocks need, their noise would drown fine detail."""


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


def learning_rate(config: TrainingConfig, step: int, steps: int) -> float:
    """A linear rise, then a decay that would reach zero one step after the last."""
    warmup = int(config.warmup * steps)
    if step < warmup:
        return config.learning_rate * (step + 1) / warmup
    done = (step - warmup) / (steps - warmup)
    left = 1 - done if config.schedule == "linear" else (1 + math.cos(math.pi * done)) / 2
    return config.learning_rate * left


class Learner:
    """A model with its optimiser. `micro_batch` crops go through it at a time."""

    def __init__(
        self,
        model: HiddenWaves,
        config: TrainingConfig,
        resources: Resources,
        processes: Processes,
    ) -> None:
        self.model, self.config = model, config
        self.device = device = processes.device
        most = choose_micro_batch(model.config, config.crop**2, device)
        self.micro_batch = resources.micro_batch or most
        self.precision = choose_precision(config.precision, device)
        self.scaler = torch.amp.GradScaler(device.type, enabled=self.precision == torch.float16)
        self.objective = Objective(model, config)
        self._shared = DistributedDataParallel(self.objective) if processes.count > 1 else None
        # Unscaled gradients would underflow in float16, so SOAP never rotates in it.
        rotations = torch.bfloat16 if self.precision == torch.bfloat16 else torch.float32
        groups = _groups(model, config.weight_decay)
        self.optimiser = (
            SoapOptimiser(groups, config.learning_rate, precision=rotations)
            if config.optimiser == "soap"
            else torch.optim.AdamW(groups, config.learning_rate)
        )
        model.recompute = resources.recompute
        for module in self.objective.modules():
            if resources.compile and isinstance(module, Blocks):
                module.compile(dynamic=False)
        plain = not (self._shared or self.scaler.is_enabled() or resources.recompute)
        # A codec's trellis runs on the CPU.
        self._replays = plain and device.type == "cuda" and not model.config.codec
        self._graph: _Graph | None = None

    def step(self, crops: Tensor, rate: float) -> Tensor:
        """Learn from 8-bit (crops, side, side, 3), without waiting for the device.

        Returns their mean PSNR beforehand, or NaN if training has diverged.
        """
        crops = crops.to(self.device, non_blocking=True)
        self.optimiser.zero_grad()
        if self._replays and self._graph is None:
            self._graph = _Graph(self._backward, crops, self.model)
        psnr = self._graph.replay(crops) if self._graph else self._backward(crops)
        for group in self.optimiser.param_groups:
            group["lr"] = rate * group["share"]
        self.scaler.step(self.optimiser)
        self.scaler.update()
        return psnr

    def _backward(self, crops: Tensor) -> Tensor:
        self.objective.train()
        parts, errors = (crops.movedim(3, 1) / 255).float().split(self.micro_batch), []
        mixed = self.precision != torch.float32
        for part in parts:
            # Processes exchange gradients once, after the last part.
            last = part is parts[-1]
            with self._shared.no_sync() if self._shared and not last else nullcontext():
                with torch.autocast(self.device.type, self.precision, mixed, cache_enabled=False):
                    losses, found = (self._shared or self.objective)(part)
                self.scaler.scale(losses.sum() / len(crops)).backward()
            errors.append(found.detach())
        self.scaler.unscale_(self.optimiser)
        norm = nn.utils.clip_grad_norm_(self.model.parameters(), self.config.clip or math.inf)
        psnr = -10 * torch.cat(errors).clamp(min=1e-10).log10().mean()
        # In float16 an overflow is routine: the scaler leaves that step out and scales down.
        return psnr.nan_to_num(0, 0, 0) if self.scaler.is_enabled() else psnr + 0 * norm

    def tensors(self) -> dict[str, Tensor]:
        """The weights as model/NAME, and the optimiser's state as optimiser/INDEX/NAME."""
        tensors = {f"model/{name}": tensor for name, tensor in self.model.state_dict().items()}
        for index, state in self.optimiser.state_dict()["state"].items():
            tensors |= {f"optimiser/{index}/{name}": tensor for name, tensor in state.items()}
        return tensors

    def restore(self, tensors: dict[str, Tensor]) -> None:
        weights, state = {}, dict[int, dict[str, Tensor]]()
        for key, tensor in tensors.items():
            match key.split("/"):
                case ["model", name]:
                    weights[name] = tensor
                case ["optimiser", index, name]:
                    state.setdefault(int(index), {})[name] = tensor
        self.model.load_state_dict(weights)
        self.optimiser.load_state_dict(self.optimiser.state_dict() | {"state": state})


def _groups(model: HiddenWaves, decay: float) -> list[dict[str, Any]]:
    """Only matrices decay."""
    between = [model.pooling, *([model.generator] if model.config.has_levels else [])]
    linear = {
        weight
        for layer in (*model.encoder.children(), *between, *model.decoder.children())
        if model.config.encoder == model.config.decoder == "pyramid"
        if not isinstance(layer, Blocks)
        for weight in layer.parameters()
    }
    groups = defaultdict(list)
    for weight in model.parameters():
        groups[weight.ndim <= 1, weight in linear].append(weight)
    return [
        {
            "params": weights,
            "weight_decay": 0 if flat else decay,
            "share": LINEAR_SHARE if slow else 1,
        }
        for (flat, slow), weights in sorted(groups.items())
    ]


class _Graph:
    """A forward and backward pass on CUDA, whose thousand small launches are replayed as one."""

    def __init__(self, backward: Callable[[Tensor], Tensor], crops: Tensor, model: nn.Module):
        self.crops, self.graph = crops.clone(), torch.cuda.CUDAGraph()
        stream = torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        before, torch.backends.cudnn.benchmark = torch.backends.cudnn.benchmark, True
        try:
            with torch.cuda.stream(stream):
                for _ in range(2):
                    backward(self.crops)
                    model.zero_grad()
            # The loader's thread may pin memory meanwhile.
            with torch.cuda.graph(self.graph, stream=stream, capture_error_mode="thread_local"):
                self.result = backward(self.crops)
        finally:
            torch.backends.cudnn.benchmark = before
        self.gradients = {weight: weight.grad for weight in model.parameters()}

    def replay(self, crops: Tensor) -> Tensor:
        self.crops.copy_(crops)
        self.graph.replay()
        for weight, gradient in self.gradients.items():
            weight.grad = gradient
        return self.result.clone()
