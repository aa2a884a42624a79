"""One optimiser step, in the precision and portions that suit a device, and its tensors."""

import math
from contextlib import nullcontext

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from undula.errors import UndulaError
from undula.nn.soap import SoapOptimiser
from undula.runtime.processes import Processes
from undula.waves.config import ModelConfig, TrainingConfig
from undula.waves.model import HiddenWaves

HOST_BYTES = 4 << 30
"""What one forward and backward pass may take of memory that other programs share."""
BYTES_PER_MAP_VALUE = 100
"""Training memory for each number in the paths' maps: the paper preset's 40, and a margin."""
LOSS_FLOOR = 3e-4
"""Added to a crop's squared error under the logarithm: crops above 35 dB gain no more weight."""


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
    """A model with its optimiser. `micro_batch` crops go through the model at a time."""

    def __init__(
        self, model: HiddenWaves, config: TrainingConfig, processes: Processes, micro_batch: int = 0
    ) -> None:
        self.model, self.config = model, config
        self.device = device = processes.device
        self.micro_batch = micro_batch or choose_micro_batch(model.config, config.crop**2, device)
        self.precision = choose_precision(config.precision, device)
        self.scaler = torch.amp.GradScaler(device.type, enabled=self.precision == torch.float16)
        self._shared = DistributedDataParallel(model) if processes.count > 1 else None
        decayed = [weight for weight in model.parameters() if weight.ndim > 1]
        others = [weight for weight in model.parameters() if weight.ndim <= 1]
        groups = [
            {"params": decayed, "weight_decay": config.weight_decay},
            {"params": others, "weight_decay": 0.0},
        ]
        # Unscaled gradients would underflow in float16, so SOAP never rotates in it.
        rotations = torch.bfloat16 if self.precision == torch.bfloat16 else torch.float32
        self.optimiser = (
            SoapOptimiser(groups, config.learning_rate, precision=rotations)
            if config.optimiser == "soap"
            else torch.optim.AdamW(groups, config.learning_rate)
        )

    def step(self, crops: Tensor, rate: float) -> float:
        """Learn from (crops, 3, side, side) in [0, 1]. Returns their mean PSNR beforehand."""
        self.model.train()
        self.optimiser.zero_grad()
        parts = crops.to(self.device).split(self.micro_batch)
        errors = []
        for part in parts:
            # Processes exchange gradients once, after the last part.
            last = part is parts[-1]
            with self._shared.no_sync() if self._shared and not last else nullcontext():
                errors.append(self._accumulate(part, len(crops)))
        self.scaler.unscale_(self.optimiser)
        norm = nn.utils.clip_grad_norm_(self.model.parameters(), self.config.clip or math.inf)
        # In float16 an overflow is routine: the scaler leaves that step out and scales down.
        if not (self.scaler.is_enabled() or norm.isfinite()):
            raise UndulaError("Training diverged; start again with a lower --learning-rate.")
        for group in self.optimiser.param_groups:
            group["lr"] = rate
        self.scaler.step(self.optimiser)
        self.scaler.update()
        return float(-10 * torch.cat(errors).clamp(min=1e-10).log10().mean())

    def _accumulate(self, crops: Tensor, total: int) -> Tensor:
        mixed = self.precision != torch.float32
        with torch.autocast(self.device.type, self.precision, enabled=mixed):
            errors = ((self._shared or self.model)(crops) - crops).square().mean((1, 2, 3))
        losses = errors if self.config.loss == "mse" else (errors + LOSS_FLOOR).log()
        self.scaler.scale(losses.sum() / total).backward()
        return errors.detach()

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
