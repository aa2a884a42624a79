"""Models of several latent sizes that share their convolutions, and their weights under one roof.

Each has its own pooling, waves, first layer of the decoder, and biases. Among the weights of
several, such a one is named for its model's channels, as in `16@generator.free`.
"""

from collections.abc import Mapping, Sequence

from torch import Tensor, nn


def share_convolutions(models: Sequence[nn.Module]) -> None:
    for first, *others in zip(*(model.modules() for model in models), strict=True):
        if isinstance(first, nn.Conv2d):
            for other in others:
                if other.get_parameter("weight").shape == first.weight.shape:
                    other.weight = first.weight


def joined(weights: Mapping[int, Mapping[str, Tensor]]) -> dict[str, Tensor]:
    """From each model's weights by its channels. Those of a single model keep their names."""
    found = {}
    for channels, own in weights.items():
        for name, tensor in own.items():
            shared = all(other[name].is_set_to(tensor) for other in weights.values())
            found[name if shared else f"{channels}@{name}"] = tensor
    return found


def picked(weights: Mapping[str, Tensor], channels: int) -> dict[str, Tensor]:
    """One model's weights, of those that were `joined`."""
    renamed = ((name.removeprefix(f"{channels}@"), tensor) for name, tensor in weights.items())
    return {name: tensor for name, tensor in renamed if "@" not in name}
