"""Models by name, each imported when it is first used."""

from importlib import import_module
from typing import Any

from undula.config import MODELS as MODELS


def model_class(name: str) -> Any:
    class_name = MODELS[name]
    return getattr(import_module(f"undula.nn.{name}"), class_name)
