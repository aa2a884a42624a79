"""SOAP (Vyas et al. 2024, "SOAP: Improving and Stabilizing Shampoo using Adam").

It is Adam in a rotated basis: along each axis of a weight, the eigenvectors of its gradients'
covariance. Pixels are strongly correlated, so an autoencoder's gradients are too, and the
rotation lets fine detail be learned as fast as coarse.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

MAX_AXIS = 1024
"""Longer axes are not rotated: their covariance would cost more than it saves."""


class Soap(torch.optim.Optimizer):
    """All state is flat tensors, as in AdamW, so that a checkpoint needs no pickle."""

    def __init__(
        self,
        params: Iterable[Any],
        lr: float,
        betas: tuple[float, float] = (0.95, 0.99),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        observe_every: int = 4,
        rotate_every: int = 40,
        precision: torch.dtype = torch.float32,
    ) -> None:
        super().__init__(params, {"lr": lr, "betas": betas, "eps": eps})
        for group in self.param_groups:
            group.setdefault("weight_decay", weight_decay)
        self.observe_every, self.rotate_every = observe_every, rotate_every
        self.precision = precision
        """Of the two rotations in every step, which are most of its cost."""

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for weight in group["params"]:
                if weight.grad is not None:
                    self._update(weight, weight.grad, group)

    def _update(self, weight: Tensor, gradient: Tensor, group: dict[str, Any]) -> None:
        # A kernel's height and width count as one axis. One of length 1 is dropped: its stride is
        # arbitrary, is not saved, and would steer products to routines that round differently.
        gradient = (gradient.flatten(2).squeeze(2) if gradient.ndim > 3 else gradient).contiguous()
        state = self.state[weight]
        if not state:
            state.update(_first_state(gradient))
        step = int(state["step"].add_(1))
        beta1, beta2 = group["betas"]

        early = step <= self.rotate_every
        if early or step % self.observe_every == 0:
            for axis in _rotated_axes(gradient):
                rows = gradient.movedim(axis, 0).flatten(1)
                state[f"covariance{axis}"].addmm_(rows, rows.T, beta=0.97, alpha=0.03)
        if step % (self.rotate_every // 4 if early else self.rotate_every) == 0:
            _follow_eigenvectors(state)

        rotated = _rotate(gradient.to(self.precision), state).to(gradient.dtype)
        mean = state["mean"].lerp_(rotated, 1 - beta1)
        square = state["square"].mul_(beta2).addcmul_(rotated, rotated, value=1 - beta2)
        direction = (mean / square.sqrt().add_(group["eps"])).to(self.precision)
        direction = _rotate(direction, state, back=True)
        unbias = (1 - beta2**step) ** 0.5 / (1 - beta1**step)
        weight.mul_(1 - group["lr"] * group["weight_decay"])
        weight.sub_(direction.reshape(weight.shape), alpha=group["lr"] * unbias)


def _rotated_axes(tensor: Tensor) -> list[int]:
    if tensor.ndim < 2:
        return []
    return [axis for axis, length in enumerate(tensor.shape) if 1 < length <= MAX_AXIS]


def _first_state(gradient: Tensor) -> dict[str, Tensor]:
    state = {
        "step": torch.tensor(0.0, dtype=torch.float64),
        "mean": torch.zeros_like(gradient),
        "square": torch.zeros_like(gradient),
    }
    for axis in _rotated_axes(gradient):
        basis = torch.eye(gradient.shape[axis], dtype=gradient.dtype, device=gradient.device)
        state[f"basis{axis}"], state[f"covariance{axis}"] = basis, torch.zeros_like(basis)
    return state


def _rotate(tensor: Tensor, state: dict[str, Tensor], *, back: bool = False) -> Tensor:
    """Into the eigenbases, or back. Each product moves the first axis last, so none copies."""
    shape = tensor.shape
    for axis, length in enumerate(shape):
        tensor = tensor.reshape(length, -1).T
        if (basis := state.get(f"basis{axis}")) is not None:
            tensor = tensor @ (basis.T if back else basis).to(tensor.dtype)
    return tensor.reshape(shape)


def _follow_eigenvectors(state: dict[str, Tensor]) -> None:
    """One step of orthogonal iteration on each basis, carrying Adam's moments along."""
    mean = _rotate(state["mean"], state, back=True)
    for axis in _rotated_axes(mean):
        old, covariance = state[f"basis{axis}"], state[f"covariance{axis}"]
        # The shift leaves directions that no gradient has reached where they are.
        image = covariance @ old + (1e-6 * covariance.trace() + 1e-30) * old
        order = (old * image).sum(0).argsort(descending=True, stable=True)
        new = torch.linalg.qr(image[:, order].double()).Q.to(old.dtype).contiguous()
        square = state["square"].movedim(axis, -1) @ (old.T @ new).square()
        state["square"], state[f"basis{axis}"] = square.movedim(-1, axis).contiguous(), new
    state["mean"] = _rotate(mean, state).contiguous()
