"""Libraries that only some formats need."""

from importlib import import_module
from typing import Any

from undula.errors import UndulaError


def require(module: str, extra: str, what: object) -> Any:
    """Import a module, or say which extra brings it. `what` needs it, such as a path."""
    try:
        return import_module(module)
    except ImportError as error:
        raise UndulaError(
            f"{what} needs {module}; install it with: pip install 'undula[{extra}]'."
        ) from error
