"""Partial derivatives, each written as its order along every axis: (1, 1) is d2/dxdy."""

from functools import cache
from itertools import combinations_with_replacement

Orders = tuple[tuple[int, ...], ...]


@cache
def of_degree(axes: int, *degrees: int) -> Orders:
    """All partial derivatives with each of these total orders, in turn. Degree 0 is the value."""
    return tuple(
        tuple(map(along.count, range(axes)))
        for degree in degrees
        for along in combinations_with_replacement(range(axes), degree)
    )


def degree_of(orders: Orders) -> int:
    return max(map(sum, orders))


def axes_of(order: tuple[int, ...]) -> list[int]:
    """The axes along which it differentiates, one after another."""
    return [axis for axis, count in enumerate(order) for _ in range(count)]
