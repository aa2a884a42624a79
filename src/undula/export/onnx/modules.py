"""A tile's PyTorch module in a graph, by PyTorch's own exporter."""

import io
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr

import numpy as np
import torch
from torch import Tensor, nn

from undula.errors import UndulaError
from undula.export.onnx.graph import OPSET, Value
from undula.formats.extras import require
from undula.nn.blueprint import Blueprint

EXAMPLE = 7
"""Points that are traced."""
STEEP = "fkan", "wire"
"""These magnify float32's rounding a thousandfold, so they run in float64, as in `Field`."""


class Tile(nn.Module):
    """Its weights are an input, so that tiles can share one trace."""

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__()
        self.call = blueprint.call

    def forward(self, weights: Tensor, local: Tensor) -> Tensor:
        return self.call(weights, *local.unbind(1)).float()


def module(blueprint: Blueprint, weights: Value, local: Value) -> Value:
    require("onnxscript", "onnx", "An ONNX file of this model")
    dtype = np.float64 if blueprint.model in STEEP else np.float32
    examples = np.ones(blueprint.size, dtype), np.zeros((EXAMPLE, blueprint.axes), dtype)
    tile, inputs = Tile(blueprint).eval(), tuple(map(torch.from_numpy, examples))
    with torch.no_grad(), _quietly():
        tile(*inputs)  # The blueprint makes its copy of the network, which a trace cannot.
        try:
            traced = torch.export.export(
                tile, inputs, dynamic_shapes=(None, {0: torch.export.Dim.DYNAMIC})
            )
            program = torch.onnx.export(traced, opset_version=OPSET, verbose=False)
        except Exception as error:  # The exporter's errors share no class, and run to pages.
            raise UndulaError(
                f"PyTorch cannot export the model {blueprint.model!r} ({type(error).__name__}); "
                "write it in tensor operations that ONNX has, with no branch on a tensor's value."
            ) from error
    assert program is not None
    for node in traced.graph.nodes:
        if isinstance(found := node.meta.get("val"), Tensor) and isinstance(
            size := found.numel(), torch.SymInt
        ):
            weights.graph.needs(int(size) // EXAMPLE)
    return weights.graph.inline(program.model_proto, weights.cast(dtype), local.cast(dtype))


@contextmanager
def _quietly() -> Iterator[None]:
    """The exporter reports on libraries that it misses, and prints a trace that fails."""
    before = logging.root.manager.disable
    logging.disable()
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(before)
