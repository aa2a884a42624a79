"""The part of a graph that blends tiles of networks.

A point and a tile that reaches it are a *pair*. Each architecture is written once, in a loop over
those of its tiles that have pairs, so a query costs what its points do and not what the field does.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from undula.config.models import CONSTANT
from undula.export.onnx.graph import Value
from undula.export.onnx.tables import flat, nearest
from undula.fields.networks import Networks
from undula.fields.tiling import Tiling, rise
from undula.kernels.network import ARC, Network

Evaluate = Callable[[Any, Value, Value], Value]
"""From a network, its flat weights and float64 local coordinates (n, axes) to float32 outputs."""


def blended(indices: Value, model: Networks, evaluate: Evaluate) -> Value:
    graph, tiling, components = indices.graph, model.tiling, model.components
    graph.check_room(4 * sum(network.size for network in model.networks))
    candidates, reached, corners = _candidates(indices, tiling)
    graph.needs(corners * max(components, len(tiling.shape)))
    pairs = reached.reshape(-1).places()
    places = candidates.reshape(-1, len(tiling.shape)).take(pairs)
    local, fade = _within(indices.take(pairs // corners), places, tiling)
    tiles = flat(places, tiling.counts)

    constants, groups = np.zeros((len(tiling), components), np.float32), dict[Any, list[int]]()
    for tile, network in enumerate(model.networks):
        if network.size == components and getattr(network, "model", CONSTANT) == CONSTANT:
            constants[tile] = model.tile_weights(tile)
        else:
            groups.setdefault(network, []).append(tile)
    group, row = np.full((2, len(tiling)), -1)
    for number, members in enumerate(groups.values()):
        group[members], row[members] = number, range(len(members))
    outputs = graph.constant(constants).take(tiles)
    if groups:
        used = tiles.apply("Unique")
        used_groups, rows = used.like(group).take(used), used.like(row)

    def step(network: Any, table: Value, own: Value, number: Value, outputs: Value) -> Value:
        tile = own.take(number)
        chosen = tiles.equals(tile).places()
        found = evaluate(network, table.take(rows.take(tile)), local.take(chosen))
        return outputs.apply("ScatterND", chosen.reshape(-1, 1), found)

    for number, (network, members) in enumerate(groups.items()):
        table = graph.constant([model.tile_weights(tile) for tile in members], np.float32)
        own = used.take(used_groups.equals(number).places())
        outputs = graph.loop(own.apply("Size"), partial(step, network, table, own), outputs)
    # Each pair gets a place of its own, as onnxruntime's threads would race to add in one.
    zeros = reached.reshape(-1, 1).cast(float) * np.zeros(components)
    shares = zeros.apply("ScatterND", pairs.reshape(-1, 1), outputs.cast(float) * fade)
    return shares.reshape(-1, corners, components).reduce("Sum", 1)


def fkan(network: Network, weights: Value, local: Value) -> Value:
    """The tiled FKAN, as in `fields.reference`."""
    axes, first = len(network.harmonics), 2 * sum(network.harmonics)
    weights.graph.needs(max(first, *network.widths))
    # Each row of the Fourier layer is a sine: that of cos kt is a quarter turn ahead.
    terms = [(axis, k) for axis, count in enumerate(network.harmonics) for k in range(1, count + 1)]
    rates = np.array([ARC * k * np.eye(axes)[axis] for axis, k in terms for _ in range(2)])
    values = local.cast(np.float32) @ rates.reshape(-1, axes).T + np.tile(
        [np.pi / 2, 0], len(terms)
    )
    start = 0
    for rows, columns in [(first + 1, network.widths[0]), *network.shapes[axes:]]:
        bias, stop = start + (rows - 1) * columns, start + rows * columns
        matrix = weights.apply("Slice", [start], [bias]).reshape(-1, columns)
        values, start = values.apply("Sin") @ matrix + weights.apply("Slice", [bias], [stop]), stop
    return values


def _candidates(indices: Value, tiling: Tiling) -> tuple[Value, Value, int]:
    """The places (n, corners, axes) of the tiles around each point, and whether each reaches it."""

    def owner(positions: Value) -> Value:
        places = ((nearest(positions, tiling.shape) + 1) * tiling.counts - 1) // tiling.shape
        return places.reshape(0, 1, -1)

    steps = np.argwhere(np.ones(np.minimum(tiling.counts, 2)))
    places = owner(indices - tiling.overlaps) + steps
    beyond = (places - owner(indices + tiling.overlaps)).reduce("Max", -1)
    return places, beyond <= 0, len(steps)


def _within(indices: Value, places: Value, tiling: Tiling) -> tuple[Value, Value]:
    """Each pair's local coordinates and its share (n, 1), as `Span` has them."""
    spans = np.array([(s.low, s.high, s.before, s.after) for line in tiling.spans for s in line])
    rows = places + np.cumsum([0, *tiling.counts[:-1]])
    low, high, before, after = (indices.like(column).take(rows) for column in spans.T)
    fade = indices.like(1)
    for depth, overlap in (indices - low, before), (high - indices, after):
        fade = fade * rise((depth / (2 * overlap)).where(overlap <= 0, 1).clip(0, 1))
    local = (indices - low) * 2 / (high - low) - 1
    return local, fade.reduce("Prod", 1, keep=True)
