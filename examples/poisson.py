"""Solve Poisson's equation on the unit square with `undula.blank`, and check the answer."""

import torch

import undula

N = 64  # The square spans the index coordinates 0 to N.


def exact(points):
    y, x = (points / N).unbind(-1)
    return torch.sin(2 * torch.pi * x) * torch.sin(torch.pi * y) + x * x * y


def source(points):
    y, x = (points / N).unbind(-1)
    return -5 * torch.pi**2 * torch.sin(2 * torch.pi * x) * torch.sin(torch.pi * y) + 2 * y


def solve(steps=3500):
    field = undula.blank((N + 1, N + 1), params=1000)
    line = N / 2 * (1 - torch.cos(torch.linspace(0, torch.pi, 32)))  # Denser near the edges.
    inside = torch.cartesian_prod(line, line)
    edge = inside[((inside == 0) | (inside == N)).any(1)]
    optimiser = torch.optim.LBFGS(
        field.parameters(), max_iter=steps, tolerance_change=0, line_search_fn="strong_wolfe"
    )

    def loss():
        laplacian = N**2 * field.hessian(inside)[:, 0].diagonal(0, 1, 2).sum(1)
        value = (laplacian - source(inside)).square().mean()
        value = value + 30_000 * (field(edge)[:, 0] - exact(edge)).square().mean()
        optimiser.zero_grad()
        value.backward()
        return value.detach()

    optimiser.step(loss)
    return field


def error(field):
    """The largest, as a share of the solution's largest value, at points of its own."""
    points = N * torch.rand(20_000, 2, generator=torch.Generator().manual_seed(0))
    with torch.no_grad():
        return float((field(points)[:, 0] - exact(points)).abs().max() / exact(points).abs().max())


if __name__ == "__main__":
    print(f"The largest error is {error(solve()):.3%}.")
