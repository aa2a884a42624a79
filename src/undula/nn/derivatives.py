"""A model's kernels as a PyTorch function, differentiable to any order in the points.

No activations are kept, as each backward pass is another call of a kernel. What the kernels lack,
networks do in plain PyTorch: their *twin*.
"""

from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor

from undula.errors import UndulaError
from undula.fields.model import Part
from undula.fields.networks import Networks
from undula.fields.orders import Orders, axes_of, degree_of

TWIN_POINTS = 1 << 14
"""That go through a twin at once, where its activations need not be kept."""
_LATEST: WeakKeyDictionary[Part, tuple[np.ndarray, Part]] = WeakKeyDictionary()
"""For each model in training: its latest weights, and the model with those."""


def outputs(
    model: Part, weights: Tensor, dtype: torch.dtype, indices: Tensor, orders: Orders
) -> Tensor:
    """`model.derivatives` with these weights, on their device."""
    if len(parts := model.parts) > 1:
        own = zip(parts, weights.split([len(part.weights) for part in parts]), strict=True)
        return torch.stack([outputs(*part, dtype, indices, orders) for part in own]).sum(0)
    if isinstance(model, Networks) and not (
        degree_of(orders) <= model.fused_degree
        and weights.is_cpu
        and weights.dtype == torch.float32
    ):
        return by_twin(model, weights.to(dtype), indices, orders)
    query, link = _Query(model, weights, dtype, indices, orders), None
    if weights.requires_grad and len(weights) and torch.is_grad_enabled():
        link, weights = _ByWeights.apply(weights, query), weights.detach()
    return _ByIndices.apply(indices, weights, link, query)


def by_twin(model: Networks, weights: Tensor, indices: Tensor, orders: Orders) -> Tensor:
    """`model.derivatives` by autograd."""
    if not degree_of(orders):
        return model.twin(indices, weights)[:, None]
    with torch.enable_grad():
        points = indices if indices.requires_grad else indices.detach().requires_grad_()
        found: dict[tuple[int, ...], Tensor] = {(): model.twin(points, weights)}

        def slopes(column: Tensor) -> Tensor:
            if not column.requires_grad:
                return torch.zeros_like(points)
            options: dict[str, Any] = {"create_graph": True, "materialize_grads": True}
            return torch.autograd.grad(column.sum(), points, **options)[0]

        def partial(*along: int) -> Tensor:
            if along not in found:
                gradients = torch.stack([slopes(column) for column in partial(*along[:-1]).T])
                found.update(
                    {(*along[:-1], axis): of.T for axis, of in enumerate(gradients.unbind(2))}
                )
            return found[along].to(weights.dtype)

        return torch.stack([partial(*axes_of(order)) for order in orders], 1)


def _array(tensor: Tensor) -> np.ndarray:
    return tensor.numpy(force=True).astype(np.float64, copy=False)


def with_weights(model: Part, tensor: Tensor) -> Part:
    """Weights are compared whole, as a write through `.data` leaves no other trace."""
    weights = tensor.float().numpy(force=True)
    known, current = _LATEST.get(model) or (model.weights, model)
    if not np.array_equal(weights, known):
        _LATEST[model] = _, current = (own := weights.copy()), model.with_weights(own)
    return current


class _Query:
    """What a backward pass needs, held where autograd does not take it for an input."""

    def __init__(
        self, model: Part, weights: Tensor, dtype: torch.dtype, indices: Tensor, orders: Orders
    ) -> None:
        self.model, self.weights, self.dtype = model, weights, dtype
        self.indices, self.orders = indices, orders


class _ByIndices(torch.autograd.Function):
    @staticmethod
    def forward(*inputs: Any) -> Tensor:
        indices, weights, _, query = inputs
        found = with_weights(query.model, weights).derivatives(_array(indices), query.orders)
        return torch.from_numpy(found).to(query.dtype).to(weights.device)

    @staticmethod
    def setup_context(context: Any, inputs: Any, output: Tensor) -> None:
        context.save_for_backward(*inputs[:2])
        context.query = inputs[3]

    @staticmethod
    def backward(context: Any, given: Tensor) -> tuple[Tensor | None, ...]:
        (indices, _), query, by_indices = context.saved_tensors, context.query, None
        if context.needs_input_grad[0]:
            axes = range(indices.shape[1])
            deeper = tuple((*o[:a], o[a] + 1, *o[a + 1 :]) for a in axes for o in query.orders)
            slopes = outputs(query.model, query.weights, query.dtype, indices, deeper)
            slopes = slopes.flatten(1).unflatten(1, (len(axes), -1))
            by_indices = (slopes @ given.flatten(1)[..., None])[..., 0].to(indices.dtype)
        return by_indices, None, given if context.needs_input_grad[2] else None, None


class _ByWeights(torch.autograd.Function):
    """Zeros in the outputs' shape, through which a gradient reaches the weights.

    As it is a node of its own, autograd skips it when only the points' gradient is asked for.
    """

    @staticmethod
    def forward(*inputs: Any) -> Tensor:
        weights, query = inputs
        shape = len(query.indices), len(query.orders), query.model.components
        return weights.new_zeros((), dtype=query.dtype).expand(shape)

    @staticmethod
    def setup_context(context: Any, inputs: Any, output: Tensor) -> None:
        context.save_for_backward(inputs[0])
        context.query = inputs[1]

    @staticmethod
    def backward(context: Any, given: Tensor) -> tuple[Tensor, None]:
        (weights,), query, again = context.saved_tensors, context.query, torch.is_grad_enabled()
        model, orders = query.model, query.orders
        if not (isinstance(model, Networks) and len(given) and (again or degree_of(orders))):
            return _WeightGradient.apply(query.indices, weights, given, query), None
        total = torch.zeros_like(weights)
        for indices, part in zip(
            query.indices.split(TWIN_POINTS), given.split(TWIN_POINTS), strict=True
        ):
            with torch.enable_grad():
                found = by_twin(
                    model,
                    weights.to(query.dtype),
                    indices.clone() if again else indices.detach(),
                    orders,
                )
            options: dict[str, Any] = {"create_graph": again, "materialize_grads": True}
            total = total + torch.autograd.grad(found, weights, part, **options)[0]
        return total, None


class _WeightGradient(torch.autograd.Function):
    @staticmethod
    def forward(*inputs: Any) -> Tensor:
        indices, weights, given, query = inputs
        model = with_weights(query.model, weights)
        found = model.weight_gradient(_array(indices), query.orders, _array(given))
        return torch.from_numpy(found).to(weights.dtype).to(weights.device)

    @staticmethod
    def setup_context(context: Any, inputs: Any, output: Tensor) -> None:
        pass

    @staticmethod
    def backward(context: Any, given: Tensor) -> Any:
        raise UndulaError(
            "A series' gradient by its weights cannot be differentiated again; "
            "fit with series=False for that."
        )
