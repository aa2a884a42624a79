"""Training all of a field's tiles together, through the operator."""

import numpy as np
import torch
from torch import Tensor

from undula.fields.field import Field
from undula.fitting.inverse.data import DataTerm
from undula.nn.field import Field as Module

STEPS, FIRMNESS = 100, 4
"""Of L-BFGS; and the pull towards the regularised estimate, over that on the path."""


def train_together(field: Field, data: DataTerm, estimate: np.ndarray, pull: float) -> Field:
    """From networks that were fitted to the estimate, lower the path's last objective."""
    module, anchor = Module(field), torch.from_numpy(estimate)
    units, values = torch.tensor(np.float32(data.units)), torch.from_numpy(data.values)
    scale = None

    def loss() -> Tensor:
        nonlocal scale
        samples, axis = module.samples(), field.description.channel_axis
        samples = (samples[..., None] if axis is None else samples.movedim(axis, -1)) / units
        samples = torch.view_as_real(samples).flatten(-2) if samples.is_complex() else samples
        whole = anchor.clone()
        whole[data.inside()] = samples.movedim(-1, 0)
        misfit = (data.forward(whole) - values).double().square().sum()
        total = misfit + FIRMNESS * pull * (whole - anchor).double().square().sum()
        scale = scale or float(total.detach()) or 1
        module.zero_grad()
        (total := total / scale).backward()
        return total.detach()

    torch.optim.LBFGS(
        module.parameters(), max_iter=STEPS, history_size=10, line_search_fn="strong_wolfe"
    ).step(loss)
    return module.numpy()
