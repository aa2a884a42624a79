"""INCODE, from "INCODE: Implicit Neural Conditioning with Prior Knowledge Embeddings"."""

from functools import partial

import torch
from torch import Tensor, nn

from undula.nn.siren import SIREN

PENALTIES = (0.1993, 0.0196, 0.0588, 0.0269)
"""The weights on negative a, b, c and d."""
FEATURES, FIRST_BIAS = 64, 0.312

_CONVOLUTIONS = {1: nn.Conv1d, 2: nn.Conv2d, 3: nn.Conv3d}
_POOLS = {1: nn.MaxPool1d, 2: nn.MaxPool2d, 3: nn.MaxPool3d}


def _normed_convolution(axes: int, channels: int, size: int, stride: int = 1) -> nn.Module:
    convolution = _CONVOLUTIONS[axes](channels, FEATURES, size, stride, size // 2, bias=False)
    nn.init.kaiming_normal_(convolution.weight, mode="fan_out", nonlinearity="relu")
    # BatchNorm on a batch of one signal is this GroupNorm, which has no running state to update.
    return nn.Sequential(convolution, nn.GroupNorm(FEATURES, FEATURES))


class Harmoniser(nn.Module):
    """ResNet-34's stem and first stage, a mean and a small MLP: a signal -> (a, b, c, d).

    The signal is (*axes, channels), with more than four samples along some axis. Axes before the
    last three are averaged over.
    """

    def __init__(self, axes: int, channels: int) -> None:
        super().__init__()
        self.axes = axes = min(axes, 3)
        self.stem = nn.Sequential(
            _normed_convolution(axes, channels, 7, stride=2), nn.ReLU(), _POOLS[axes](3, 2, 1)
        )
        same = partial(_normed_convolution, axes, FEATURES, 3)
        self.blocks = nn.ModuleList(nn.Sequential(same(), nn.ReLU(), same()) for _ in range(3))
        linears = nn.Linear(FEATURES, 64), nn.Linear(64, 32), nn.Linear(32, 4)
        for linear in linears:
            nn.init.normal_(linear.weight, std=0.001)
            nn.init.constant_(linear.bias, FIRST_BIAS)
        self.head = nn.Sequential(linears[0], nn.SiLU(), linears[1], nn.SiLU(), linears[2])

    def forward(self, signal: Tensor) -> Tensor:
        x = signal.reshape(-1, *signal.shape[-self.axes - 1 :]).mean(0, keepdim=True)
        x = self.stem(x.movedim(-1, 1))
        for block in self.blocks:
            x = torch.relu(x + block(x))
        return self.head(x[0].flatten(1).mean(1))


class INCODE(nn.Module):
    """A SIREN with layers exp(a) sin(exp(b) frequency z + c) + d, for one (a, b, c, d).

    A harmoniser network reads the whole signal and gives those four numbers, the *modulation*:

    >>> modulation = model.harmonise(image)  # (height, width, channels)
    >>> loss = mse_loss(model(points, modulation), values) + model.penalty(modulation)

    Without a modulation, the model uses the one that it last harmonised. With `harmoniser=False`
    the four numbers are parameters, and a trained model's `state_dict` loads with `strict=False`.
    """

    modulation: Tensor

    def __init__(
        self,
        in_features: int,
        out_features: int,
        *,
        width: int = 256,
        hidden_layers: int = 3,
        first_frequency: float = 30.0,
        frequency: float = 30.0,
        harmoniser: bool = True,
    ) -> None:
        super().__init__()
        sizes = {"width": width, "hidden_layers": hidden_layers}
        composer = SIREN(
            in_features, out_features, **sizes, first_frequency=first_frequency, frequency=frequency
        )
        self.frequencies, self.layers = composer.frequencies, composer.layers
        self.output = composer.output
        self.harmoniser = Harmoniser(in_features, out_features) if harmoniser else None
        start = torch.full((4,), FIRST_BIAS)
        if harmoniser:
            self.register_buffer("modulation", start)
        else:
            self.modulation = nn.Parameter(start)

    def harmonise(self, signal: Tensor) -> Tensor:
        """The modulation for a signal (*axes, out_features). The model remembers it."""
        if self.harmoniser is None:
            return self.modulation
        modulation = self.harmoniser(signal)
        self.modulation = modulation.detach().clone()
        return modulation

    def forward(self, x: Tensor, modulation: Tensor | None = None) -> Tensor:
        a, b, c, d = (self.modulation if modulation is None else modulation).unbind()
        for layer, frequency in zip(self.layers, self.frequencies, strict=True):
            x = a.exp() * torch.sin(b.exp() * frequency * layer(x) + c) + d
        return self.output(x)

    @staticmethod
    def penalty(modulation: Tensor) -> Tensor:
        """The term of the loss that keeps a, b, c and d from going negative."""
        # A tensor of the weights would come from the host, which a CUDA graph cannot record.
        parts = zip(PENALTIES, torch.relu(-modulation).unbind(-1), strict=True)
        return torch.stack([weight * part for weight, part in parts]).sum(0)
