"""Models by name. It imports no PyTorch, so that a command line can list them at once."""

from importlib import import_module
from typing import Any

MODELS = {
    "fkan": "FKAN",
    "siren": "SIREN",
    "wire": "WIRE",
    "incode": "INCODE",
    "ffn": "FFN",
}
"""A model's name, which is also that of its file in this package, and its class there."""


def model_class(name: str) -> Any:
    class_name = MODELS[name]
    return getattr(import_module(f"undula.nn.{name}"), class_name)
