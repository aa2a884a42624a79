"""A shape's signed distance as a PyTorch function of the points."""

from typing import Any

import torch
from torch import Tensor


class Distance(torch.autograd.Function):
    """`apply(points, jet, gap)` gives `jet(points)`: (..., 4), a distance and its gradient.

    That gradient's own derivatives are differences over `gap`.
    """

    @staticmethod
    def forward(*inputs: Any) -> Tensor:
        points, jet, _ = inputs
        dtype = points.dtype if points.dtype == torch.float64 else torch.float32
        return (
            torch.from_numpy(jet(points.cpu().double().numpy(force=True)))
            .to(dtype)
            .to(points.device)
        )

    @staticmethod
    def setup_context(context: Any, inputs: Any, output: Tensor) -> None:
        context.save_for_backward(inputs[0], output)
        context.rest = inputs[1:]

    @staticmethod
    def backward(context: Any, given: Tensor) -> tuple[Tensor, None, None]:
        (points, found), (jet, gap) = context.saved_tensors, context.rest
        total = given[..., :1] * found[..., 1:]
        if given[..., 1:].any():
            exact = points.cpu().double()
            moves = gap * torch.eye(3, dtype=exact.dtype)
            ahead, behind = (
                Distance.apply(exact[..., None, :] + m, jet, gap) for m in (moves, -moves)
            )
            hessian = ((ahead - behind)[..., 1:] / (2 * gap)).to(given.dtype).to(given.device)
            total = total + (hessian @ given[..., 1:, None])[..., 0]
        return total.to(points.dtype), None, None
