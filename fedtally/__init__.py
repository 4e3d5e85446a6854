"""What each member's data is worth, and who should train together, after one federated round."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from torch import nn

__all__ = ["preset"]


def preset(name: str, shape: Sequence[int], classes: int) -> "nn.Module":
    """Build the untrained model `mlp`, `cnn` or `resnet18` for inputs of `shape`."""
    from fedtally.common.presets import build_preset  # keeps torch out of `fedtally --help`

    return build_preset(name, tuple(shape), classes)
