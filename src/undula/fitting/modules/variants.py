"""What `activation` means for each model."""

from typing import Any

from undula.config import FitOptions
from undula.errors import UndulaError

VARIANTS: dict[str, tuple[str, dict[str, Any]]] = {
    "gated": ("fkan", {"activation": "gated"}),
    "tanh": ("fkan", {"activation": "tanh"}),
    "sine": ("fkan", {"activation": "sine"}),
    "complex": ("wire", {"complex_weights": True}),
    "gaussian": ("ffn", {"encoding": "gaussian"}),
}
"""The model that each belongs to, and the arguments that select it."""


def variant_config(options: FitOptions) -> dict[str, Any]:
    if options.activation is None:
        return {}
    model, config = VARIANTS[options.activation]
    if model != options.model:
        raise UndulaError(
            f"The activation {options.activation} belongs to {model}, not to {options.model}; "
            f"leave it out or choose the model {model}."
        )
    return config
