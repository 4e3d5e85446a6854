"""The task types, by the name that `data.task` gives each."""

from typing import Final

from fedtally.common.tasks.classification import Classification
from fedtally.common.tasks.multi_label import MultiLabel
from fedtally.common.tasks.regression import Regression
from fedtally.common.tasks.segmentation import Segmentation
from fedtally.common.tasks.survival import Survival
from fedtally.common.tasks.task_type import TaskType

_ALL: Final[tuple[type[TaskType], ...]] = (
    Classification,
    Regression,
    MultiLabel,
    Survival,
    Segmentation,
)

TASK_TYPES: Final = {task_type.name: task_type for task_type in _ALL}
"""Every task type. `task_type.py` says how to add one."""
