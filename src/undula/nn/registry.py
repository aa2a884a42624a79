"""Models by name, each imported when it is first used."""

from importlib import import_module
from typing import Any

from undula.config.models import CONSTANT
from undula.config.models import MODELS as MODELS
from undula.nn.layers import Constant


def model_class(name: str) -> Any:
    """Of a built-in model."""
    if name == CONSTANT:
        return Constant
    return getattr(import_module(f"undula.nn.{name}"), MODELS[name])
