"""Trying a study's model, without importing torch where the outcome is known beforehand.

Importing torch takes longer than all else that `init` or `check` does with a table.
"""

from dataclasses import dataclass
from itertools import pairwise
from typing import TYPE_CHECKING, Final

from fedtally.common.data.examples import Examples
from fedtally.common.limits import MAX_MODEL_BYTES
from fedtally.common.model.device_choice import may_use_a_gpu
from fedtally.common.study.study import Study

if TYPE_CHECKING:
    from fedtally.common.model.task import Task

# By a preset's name and version: the widths of the linear layers before its head.
_HIDDEN_WIDTHS: Final[dict[tuple[str, int], tuple[int, ...]]] = {
    ("linear", 1): (),
    ("mlp", 1): (128, 64),
}
_BYTES_PER_WEIGHT: Final = 4


@dataclass(frozen=True)
class SentSize:
    """How much a member sends of a model."""

    weight_count: int
    feature_width: int
    """The length of a prototype, or 0 if the task has none."""


def try_model(study: Study, examples: Examples | None = None) -> SentSize:
    """Return the size of the study's model, or raise an `InputError` if it can't be used.

    It is also tried on any `examples`.
    """
    if size := known_size(study):
        return size

    from fedtally.common.model.private_checks import check_private_model
    from fedtally.common.model.task import check_model_on, load_task

    check_private_model(study)
    if examples is not None:
        check_model_on(study, examples)
    task = load_task(study)
    return SentSize(task.weight_count, task.layers.feature_width)


def task_unless_known(study: Study) -> "Task | None":
    """Build and check the study's model, unless `known_size` vouches for it."""
    if known_size(study):
        return None

    from fedtally.common.model.task import load_task

    return load_task(study)


def known_size(study: Study) -> SentSize | None:
    """Return the size of a plain preset on rows of numbers, which always fits, or else None."""
    settings = study.settings
    data, model = settings.data, settings.model
    task = data.task_type
    hidden = _HIDDEN_WIDTHS.get((model.name, settings.versions.of("presets")))
    if hidden is None or model.start or model.taps or model.packages:
        return None
    if len(data.shape) != 1 or data.fields or data.loader or task.name == "segmentation":
        return None
    # A budget's trial may have something to say, and so may a GPU that fails.
    if settings.privacy.epsilon is not None or may_use_a_gpu():
        return None
    widths = (*data.shape, *hidden, task.outputs)
    count = sum((inputs + 1) * outputs for inputs, outputs in pairwise(widths))
    count += 2 * data.shape[0]  # each feature's mean and deviation
    if count * _BYTES_PER_WEIGHT > MAX_MODEL_BYTES:
        return None
    return SentSize(count, widths[-2] if task.has_classes else 0)
