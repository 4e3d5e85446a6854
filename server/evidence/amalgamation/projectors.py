"""Projectors into a common space and back. Each model has its own."""

from collections.abc import Sequence
from copy import deepcopy

import torch
from torch import Tensor, nn


def projector(is_map: bool, inputs: int, outputs: int) -> nn.Module:
    """Two 3 x 3 convolutions for a feature map, and otherwise a linear layer on the last axis."""
    if not is_map:
        return nn.Linear(inputs, outputs)
    hidden = min(inputs, outputs)
    return nn.Sequential(
        nn.Conv2d(inputs, hidden, 3, padding=1), nn.ReLU(), nn.Conv2d(hidden, outputs, 3, padding=1)
    )


class Alignment(nn.Module):
    """The student's projector, and every teacher's projector and inverse, at one tap."""

    def __init__(self, teachers: int, tap_shape: Sequence[int], width: int) -> None:
        super().__init__()
        is_map = len(tap_shape) == 3
        channels = tap_shape[0] if is_map else tap_shape[-1]
        self.student, inverse = (
            projector(is_map, *ends) for ends in ((channels, width), (width, channels))
        )
        # They start alike, as their models did, so one that is seldom drawn still teaches sense.
        self.teachers = nn.ModuleList(deepcopy(self.student) for _ in range(teachers))
        self.inverses = nn.ModuleList(deepcopy(inverse) for _ in range(teachers))

    def forward(self, projected_student: Tensor, teacher: int, taught: Tensor) -> Tensor:
        """For each example, this teacher's distance in equation 5 and its error in equation 6."""
        common = self.teachers[teacher](taught)
        gaps = (projected_student - common, self.inverses[teacher](common) - taught)
        return torch.stack([gap.float().abs().flatten(1).mean(1) for gap in gaps], 1)
