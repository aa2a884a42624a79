"""A model's kernels as a PyTorch function: differentiable to any order in the points, and once in
the weights. No activations are kept, as each backward pass is another call of the kernel."""

from typing import Any

import torch
from torch import Tensor

from undula.fields.sampled import SampledModel
from undula.kernels.interpolation import Orders


def outputs(model: SampledModel, indices: Tensor, weights: Tensor) -> Tensor:
    """(n, components) at index coordinates (n, axes), in the weights' dtype and on their device."""
    current = model.for_weights(weights.detach().float().numpy(force=True))
    return _Derivatives.apply(indices, weights, current, ((0,) * indices.shape[1],))[:, 0]


def _array(tensor: Tensor) -> Any:
    return tensor.detach().cpu().double().numpy()


class _Derivatives(torch.autograd.Function):
    @staticmethod
    def forward(indices: Tensor, weights: Tensor, model: SampledModel, orders: Orders) -> Tensor:
        found = torch.from_numpy(model.derivatives(_array(indices), orders))
        return found.to(weights.dtype).to(weights.device)

    @staticmethod
    def setup_context(context: Any, inputs: Any, output: Tensor) -> None:
        context.save_for_backward(*inputs[:2])
        context.model, context.orders = inputs[2:]

    @staticmethod
    def backward(context: Any, given: Tensor) -> tuple[Tensor | None, ...]:
        (indices, weights), model, orders = context.saved_tensors, context.model, context.orders
        by_indices = by_weights = None
        if context.needs_input_grad[0]:
            axes = range(indices.shape[1])
            deeper = tuple((*o[:a], o[a] + 1, *o[a + 1 :]) for a in axes for o in orders)
            slopes = _Derivatives.apply(indices, weights, model, deeper).unflatten(
                1, (len(axes), -1)
            )
            by_indices = (slopes * given[:, None]).sum((2, 3)).to(indices.dtype)
        if context.needs_input_grad[1]:
            found = torch.from_numpy(model.weight_gradient(_array(indices), orders, _array(given)))
            by_weights = found.to(weights.dtype).to(weights.device)
        return by_indices, by_weights, None, None
