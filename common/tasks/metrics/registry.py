"""The metrics, by the name that `valuation.metric` gives each."""

from typing import Final

from fedtally.common.tasks.metrics.accuracy import Accuracy, BalancedAccuracy
from fedtally.common.tasks.metrics.c_index import CIndex
from fedtally.common.tasks.metrics.dice import Dice
from fedtally.common.tasks.metrics.log_loss import LogLoss
from fedtally.common.tasks.metrics.metric import Metric
from fedtally.common.tasks.metrics.r2 import R2
from fedtally.common.tasks.metrics.ranking import Auroc, AveragePrecision

_ALL: Final[tuple[type[Metric], ...]] = (
    Accuracy,
    BalancedAccuracy,
    Auroc,
    AveragePrecision,
    LogLoss,
    R2,
    CIndex,
    Dice,
)

METRICS: Final = {metric.name: metric for metric in _ALL}
"""Every metric but the user's own. `metric.py` says how to add one."""


def accuracy_beside(metric: Metric) -> Accuracy | None:
    """Return what a key that is named for accuracy holds in a study with this metric."""
    if isinstance(metric, Accuracy):
        return metric
    return Accuracy(metric.task) if metric.task.has_classes else None
