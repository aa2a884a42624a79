"""What training lowers, and how a model is scored on held-out photos."""

import numpy as np
import torch
from torch import Tensor, nn

from undula.waves.config import TrainingConfig
from undula.waves.model import HiddenWaves
from undula.waves.nn.entropy_model import distortion_weight, rounded
from undula.waves.pixels import capped_psnr, from_bytes, to_bytes

RATES = 0.25, 0.5, 1.0
"""The bits a pixel at which a codec is scored."""
LEAST_COST = 0.1
"""In bits a pixel, under a codec's logarithm: a plain crop gains no more weight than this gives."""


class Objective(nn.Module):
    def __init__(self, models: list[HiddenWaves], config: TrainingConfig) -> None:
        super().__init__()
        self.models, self.config = nn.ModuleList(models), config

    def forward(self, crops: Tensor, size: int) -> tuple[Tensor, Tensor]:
        """Each crop's loss and mean squared error, under the model of that number."""
        model, config = self.models[size], self.config
        assert isinstance(model, HiddenWaves)
        latent = model.initial_conditions(crops)
        if config.noise:
            deviations = latent.std((1, 2, 3, 4), keepdim=True)
            latent = latent + config.noise * deviations * torch.randn_like(latent)
        if model.config.codec:
            with torch.autocast(crops.device.type, enabled=False):
                places = torch.arange(len(crops), device=crops.device)
                levels = (places + torch.rand(len(crops), device=crops.device)) / len(crops)
                values = model.unrounded(latent, levels)
                rates = model.entropy_model.cost(values, levels) / crops[0, 0].numel()
                latent = model.restored(rounded(values), levels)
        errors = (model.decode(latent) - crops).square().mean((1, 2, 3))
        if model.config.codec:
            # The logarithm keeps each crop's trade of rate for error, and weighs all levels alike.
            return (LEAST_COST + rates + distortion_weight(levels) * errors).log(), errors
        return errors if config.loss == "mse" else (errors + config.floor).log(), errors


@torch.no_grad()
@torch.compiler.set_stance("force_eager")
def scored(model: HiddenWaves, photo: np.ndarray) -> tuple[list[float], np.ndarray]:
    """An 8-bit photo's PSNR and reconstruction. A codec has a PSNR for each of the `RATES`."""
    image = from_bytes(photo)[None].to(model.device)
    if not model.config.codec:
        rebuilt = to_bytes(model(image)[0])
        return [capped_psnr(photo, rebuilt)], rebuilt
    levels = torch.linspace(0, 1, 7, device=model.device)
    counts = model.unrounded(model.encode(image), levels).round()
    rates = model.entropy_model.cost(counts, levels).cpu().numpy() / photo[..., 0].size
    rebuilt = to_bytes(model.decode(model.restored(counts, levels), photo.shape[:2]))
    scores = [capped_psnr(photo, each) for each in rebuilt]
    return np.interp(np.log(RATES), np.log(rates + 1e-9), scores).tolist(), rebuilt[3]
