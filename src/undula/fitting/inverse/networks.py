"""Training all of a field's tiles together, through the operator."""

import time
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from undula.fields.field import Field
from undula.fitting.inverse.data import DataTerm
from undula.nn.field import Field as Module

ROUNDS, STEPS, FIRMNESS = 10, 10, 4
"""Of L-BFGS, and its steps in each; the pull towards the estimate, over that on the path."""


def train_together(
    field: Field, data: DataTerm, estimate: np.ndarray, pull: float, deadline: float
) -> Field:
    """From networks that were fitted to the estimate, lower the path's last objective."""
    centred = replace(field.frame, offset=field.frame.offset - data.level, kept=None)
    module, anchor = Module(Field(centred, field.model)), torch.from_numpy(estimate)
    units, values = torch.tensor(np.float32(data.units)), torch.from_numpy(data.values)
    scale = free = None
    if kept := field.frame.kept:  # Its extreme values are stored, and the networks pass them by.
        free = torch.from_numpy(kept.on_lattice([*map(np.arange, field.description.shape)])[0] == 0)
        free = free.repeat_interleave(len(estimate) // free.shape[-1], -1)

    def loss() -> Tensor:
        nonlocal scale
        samples, axis = module.samples(), field.description.channel_axis
        samples = (samples[..., None] if axis is None else samples.movedim(axis, -1)) / units
        samples = torch.view_as_real(samples).flatten(-2) if samples.is_complex() else samples
        if free is not None:
            samples = torch.where(free, samples, anchor[data.inside()].movedim(0, -1))
        whole = anchor.clone()
        whole[data.inside()] = samples.movedim(-1, 0)
        misfit = (data.forward(whole) - values).double().square().sum()
        total = misfit + FIRMNESS * pull * (whole - anchor).double().square().sum()
        scale = scale or float(total.detach()) or 1
        module.zero_grad()
        (total := total / scale).backward()
        return total.detach()

    optimiser = torch.optim.LBFGS(
        module.parameters(), max_iter=STEPS, history_size=10, line_search_fn="strong_wolfe"
    )
    for _ in range(ROUNDS):
        if time.perf_counter() < deadline:
            optimiser.step(loss)
    return field.with_weights(module.numpy().model.weights)
