"""SOAP (Vyas et al. 2024, "SOAP: Improving and Stabilizing Shampoo using Adam").

It is Adam in a rotated basis: along each axis of a weight, the eigenvectors of its gradients'
covariance. Samples are strongly correlated, so gradients are too, and the rotation lets fine
detail be learned as fast as coarse. With its default settings it is the twin of `kernels.soap`.
"""

import math
from collections import defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from undula.kernels import network


class Settings(NamedTuple):
    mean_decay: float = network.MEAN_DECAY
    square_decay: float = network.SQUARE_DECAY
    fresh_share: float = network.FRESH_SHARE
    eps: float = 0.0
    forgetting: float = 0.0
    """The share of the covariances that each observation replaces."""
    memory: float = network.MEMORY
    """What each refresh leaves of them."""
    shift: float = network.SHIFT
    careful: bool = False
    """Whether bases are found in float64, and second moments projected on them, not permuted."""
    longest: float = math.inf
    """Longer axes are not rotated: their covariance would cost more than it saves."""
    precision: torch.dtype | None = None
    """Of the two rotations in every step, which are most of its cost."""


TILES = Settings()


def is_due(step: int, every: int) -> bool:
    return step % every == 0 or step & (step - 1) == 0


def debias(step: int, settings: Settings = TILES) -> float:
    """Adam's correction for its moments' start at zero."""
    mean, square = settings.mean_decay ** (step + 1), settings.square_decay ** (step + 1)
    return (1 - square) ** 0.5 / (1 - mean)


def gram_schmidt(matrices: Tensor) -> Tensor:
    """Orthonormal columns from plain products, which any device can record and replay."""
    matrices = matrices.clone()
    for j in range(matrices.shape[2]):
        column, later = matrices[:, :, j : j + 1], matrices[:, :, j + 1 :]
        column *= (column.square().sum(1, True) + 1e-30).rsqrt()
        later -= column * (column * later).sum(1, True)
    return matrices


def cholesky_qr(matrices: Tensor) -> Tensor:
    """Orthonormal columns for a whole batch at once. A second round mends the rounding."""
    for _ in range(2):
        matrices = matrices / matrices.norm(dim=1, keepdim=True)
        gram = matrices.mT @ matrices
        gram.diagonal(0, 1, 2).add_(1e-12)
        factor = torch.linalg.cholesky_ex(gram).L
        matrices = torch.linalg.solve_triangular(factor.mT, matrices, upper=True, left=False)
    return matrices


class Soap:
    """For a batch of weights (batch, *axes). State changes in place, so a step can be replayed."""

    def __init__(self, weight: Tensor, settings: Settings = TILES) -> None:
        self.weight, self.settings, self.count = weight, settings, 0
        self.mean, self.square = weight.new_zeros(weight.shape), weight.new_zeros(weight.shape)
        self.bases = {
            axis: torch.eye(length).to(weight).repeat(len(weight), 1, 1)
            for axis, length in enumerate(weight.shape[1:])
            if weight.ndim > 2 and 1 < length <= settings.longest
        }
        self.covariances = {axis: torch.zeros_like(basis) for axis, basis in self.bases.items()}

    @torch.no_grad()
    def step(self, gradient: Tensor, rate: float) -> None:
        # Bases that had seen this gradient would rotate parts of it to zero, and the division
        # by its size would blow their rounding errors up to full steps.
        if is_due(self.count, network.REFRESH_EVERY):
            self.refresh()
        direction = self.direction(gradient, is_due(self.count, network.OBSERVE_EVERY))
        self.weight -= rate * debias(self.count, self.settings) * direction
        self.count += 1

    def observe(self, gradient: Tensor) -> None:
        share = self.settings.forgetting
        for axis, covariance in self.covariances.items():
            rows = gradient.movedim(1 + axis, 1).flatten(2)
            covariance.baddbmm_(rows, rows.mT, beta=1 - share, alpha=share or 1)

    def direction(self, gradient: Tensor, observe: bool = False) -> Tensor:
        if observe:
            self.observe(gradient)
        settings, precision = self.settings, self.settings.precision or gradient.dtype
        rotated = self._rotate(gradient.to(precision)).to(gradient.dtype)
        mean = self.mean.lerp_(rotated, 1 - settings.mean_decay)
        self.square.lerp_(rotated.square().add_(network.TINY), 1 - settings.square_decay)
        mean = mean.lerp(rotated, settings.fresh_share) if settings.fresh_share else mean
        return self._rotate((mean / self.square.sqrt().add_(settings.eps)).to(precision), back=True)

    def refresh(self) -> None:
        """One power iteration on each basis, with the moments carried along."""
        mean = self._rotate(self.mean, back=True)
        for axis, basis in self.bases.items():
            covariance, square = self.covariances[axis], self.square.movedim(1 + axis, 1)
            trace = covariance.diagonal(0, 1, 2).sum(1)[:, None, None] + network.TINY
            # The shift leaves directions that no gradient has reached where they are.
            image = covariance @ basis / trace + self.settings.shift * basis
            order = (basis * image).sum(1).argsort(dim=1, descending=True, stable=True)
            image = image.take_along_dim(order[:, None], 2)
            if self.settings.careful:  # MPS has no float64.
                new = cholesky_qr((image.cpu() if image.is_mps else image).double())
                new = new.to(basis.dtype).to(basis.device)
                square.copy_(((new.mT @ basis).square() @ square.flatten(2)).view(square.shape))
            else:
                new = torch.linalg.qr(image).Q if image.is_cpu else gram_schmidt(image)
                square.copy_(square.flatten(2).take_along_dim(order[..., None], 1).view_as(square))
            basis.copy_(new)
            covariance *= self.settings.memory
        self.mean.copy_(self._rotate(mean))

    def _rotate(self, tensor: Tensor, *, back: bool = False) -> Tensor:
        """Into the eigenbases, or back. Each product moves the first axis last, so none copies."""
        shape = tensor.shape
        for axis, length in enumerate(shape[1:]):
            tensor = tensor.reshape(shape[0], length, -1).mT
            if (basis := self.bases.get(axis)) is not None:
                tensor = tensor @ (basis.mT if back else basis).to(tensor.dtype)
        return tensor.reshape(shape)


class SoapOptimiser(torch.optim.Optimizer):
    """`Soap` for a module. Its state is flat tensors, so that a checkpoint needs no pickle.

    A group's weights of one shape are one batch, so all of a group or none must have gradients.
    """

    def __init__(
        self,
        params: Iterable[Any],
        lr: float,
        betas: tuple[float, float] = (0.95, 0.99),
        precision: torch.dtype = torch.float32,
    ) -> None:
        super().__init__(params, {"lr": lr, "weight_decay": 0.0})
        self.settings = Settings(
            *betas, fresh_share=0, eps=1e-8, forgetting=0.03, memory=1, shift=1e-6, careful=True
        )._replace(longest=1024, precision=precision)
        self._soaps: dict[Tensor, Soap] = {}
        """By the first weight of each batch."""
        self.register_load_state_dict_post_hook(lambda _: self._soaps.clear())

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            batches = defaultdict(list)
            for weight in (weight for weight in group["params"] if weight.grad is not None):
                batches[weight.shape].append(weight)
            for shape, weights in batches.items():
                gradients = torch.stack([weight.grad for weight in weights]).contiguous()
                # A kernel's height and width count as one axis, which is dropped if of length 1.
                gradients = gradients.flatten(3).squeeze(3) if len(shape) > 3 else gradients
                soap = self._soap(weights, gradients)
                step = int(self.state[weights[0]]["step"].add_(1))
                if step <= 40 or step % (4 if step <= 1000 else 8) == 0:
                    soap.observe(gradients)
                if step % (10 if step <= 40 else 40 if step <= 1000 else 120) == 0:
                    soap.refresh()
                rate = group["lr"] * debias(step - 1, self.settings)
                directions = soap.direction(gradients).reshape(-1, *shape)
                if group["weight_decay"]:
                    torch._foreach_mul_(weights, 1 - group["lr"] * group["weight_decay"])
                torch._foreach_sub_(weights, list(directions), alpha=rate)

    def _soap(self, weights: list[Tensor], like: Tensor) -> Soap:
        """It shares its tensors with `state`, and starts from what was loaded there."""
        if weights[0] not in self._soaps:
            soap = self._soaps[weights[0]] = Soap(like.new_empty(()).expand_as(like), self.settings)
            own = {"mean": soap.mean, "square": soap.square}
            for axis, basis in soap.bases.items():
                own |= {f"basis{axis}": basis, f"covariance{axis}": soap.covariances[axis]}
            states = [self.state[weight] for weight in weights]
            for at, state in enumerate(states):
                state.update({name: t[at].copy_(state.get(name, t[at])) for name, t in own.items()})
            states[0].setdefault("step", torch.tensor(0.0, dtype=torch.float64))
        return self._soaps[weights[0]]
