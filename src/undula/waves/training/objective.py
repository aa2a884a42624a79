"""What training lowers, and how a model is scored on held-out photos."""

import numpy as np
import torch
from torch import Tensor, nn

from undula.waves.config import TrainingConfig
from undula.waves.model import HiddenWaves
from undula.waves.nn.levels import distortion_weight
from undula.waves.pixels import capped_psnr, from_bytes, to_bytes

RATES = 0.25, 0.5, 1.0
"""The bits a pixel at which a codec is scored."""
LEAST_COST = 0.1
"""In bits a pixel, under the logarithm: a plain crop gains no more weight than this gives."""


class Objective(nn.Module):
    def __init__(self, model: HiddenWaves, config: TrainingConfig) -> None:
        super().__init__()
        self.model, self.config = model, config

    def forward(self, crops: Tensor) -> tuple[Tensor, Tensor]:
        """Each crop's loss and mean squared error."""
        model, config, levels = self.model, self.config, None
        if model.config.has_levels:
            places = torch.arange(len(crops), device=crops.device)
            levels = (places + torch.rand(len(crops), device=crops.device)) / len(crops)
            # The fewer the numbers, the more there is to learn about what they leave out.
            levels = levels.square() if model.config.budget else levels
        latent = model.initial_conditions(crops, levels)
        if config.noise:
            deviations = latent.std((1, 2, 3, 4), keepdim=True)
            latent = latent + config.noise * deviations * torch.randn_like(latent)
        if levels is not None:
            latent, bits = model.at_levels(latent, levels)
        errors = (model.decode(latent) - crops).square().mean((1, 2, 3))
        if levels is not None:
            # The logarithm keeps each crop's trade of rate for error, and weighs all levels alike.
            costs = bits / crops[0, 0].numel() + distortion_weight(levels) * errors
            return (LEAST_COST + costs).log(), errors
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
    latent = model.initial_conditions(image.expand(len(levels), -1, -1, -1), levels)
    latent, bits = model.at_levels(latent, levels)
    rates = bits.cpu().numpy() / photo[..., 0].size
    rebuilt = to_bytes(model.decode(latent, photo.shape[:2]))
    scores = [capped_psnr(photo, each) for each in rebuilt]
    return np.interp(np.log(RATES), np.log(rates + 1e-9), scores).tolist(), rebuilt[3]
