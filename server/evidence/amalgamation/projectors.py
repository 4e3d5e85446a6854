"""Projectors from each model's features into a common space, and back."""

from collections.abc import Sequence
from copy import deepcopy

import torch
from torch import Tensor, nn


def projector(is_feature_map: bool, inputs: int, outputs: int) -> nn.Module:
    """Return two 3 x 3 convolutions for a feature map, or else a linear layer on the last axis."""
    if not is_feature_map:
        return nn.Linear(inputs, outputs)
    hidden = min(inputs, outputs)
    return nn.Sequential(
        nn.Conv2d(inputs, hidden, 3, padding=1), nn.ReLU(), nn.Conv2d(hidden, outputs, 3, padding=1)
    )


class Alignment(nn.Module):
    """The student's projector, and every teacher's projector and inverse, at one tap."""

    def __init__(self, teachers: int, tap_shape: Sequence[int], width: int) -> None:
        super().__init__()
        is_feature_map = len(tap_shape) == 3  # channels x height x width
        channels = tap_shape[0] if is_feature_map else tap_shape[-1]
        self.student = projector(is_feature_map, channels, width)
        inverse = projector(is_feature_map, width, channels)
        # They start alike, as their models did, so one that is seldom drawn is still of use.
        self.teachers = nn.ModuleList(deepcopy(self.student) for _ in range(teachers))
        self.inverses = nn.ModuleList(deepcopy(inverse) for _ in range(teachers))

    def forward(self, projected_student: Tensor, teacher: int, teacher_tap: Tensor) -> Tensor:
        """Return one teacher's L1 distances in equations 5 and 6: examples x 2.

        The first is from the student, in the common space. The second is the error of recovering
        the teacher's features from that space.
        """
        projected_teacher = self.teachers[teacher](teacher_tap)
        feature_gap = projected_student - projected_teacher
        reconstruction_gap = self.inverses[teacher](projected_teacher) - teacher_tap
        return torch.stack([_mean_absolute(feature_gap), _mean_absolute(reconstruction_gap)], 1)


def _mean_absolute(gap: Tensor) -> Tensor:
    """Return each example's mean absolute value, in float32 under any precision."""
    return gap.float().abs().flatten(1).mean(1)
