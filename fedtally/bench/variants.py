"""Choosing the rows of `bench methods`: the methods that suit the task, and their ablations."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Final

from fedtally.bench.method_runner import METHODS, MethodVariant
from fedtally.bench.validation_limits import ValidationLimits
from fedtally.common.errors import InputError, suggest
from fedtally.common.tasks.task_type import TaskType
from fedtally.common.util.progress import log
from fedtally.server.valuation import registry

TRUTH: Final = "retraining"
EVEN_SPLIT: Final = "even split"
"""The row that every table has, since a method that doesn't beat it is of no use."""
MEASURED: Final = "measured"
"""The product's estimator from a few real trainings. It has a curve, where others have a row."""
# Of two members, round one and the main model already train every coalition.
_MIN_TO_MEASURE: Final = 3


@dataclass(frozen=True)
class Ablations:
    """The departures from the study that were asked for. Each adds rows to the results."""

    group_sizes: Sequence[int] = ()
    validation_sizes: Sequence[int] = ()
    without_labels: bool = False
    linear: bool = False
    prunings: Sequence[float] = ()

    def needing_classes(self) -> list[str]:
        """Return the options among these that only a task with classes can have."""
        options = {
            "--group-size": self.group_sizes,
            "--linear": self.linear,
            "--no-labels": self.without_labels,
        }
        return [option for option, is_given in options.items() if is_given]

    def variants(self) -> Iterator[MethodVariant]:
        """Yield a variant for each ablation and each method that it applies to."""
        for size in self.group_sizes:  # the forecast doesn't use the student
            yield MethodVariant("space", f"groups of {size}", {"amalgamation.group-size": size})
        if self.linear:
            yield MethodVariant("space", "linear", {"valuation.utility": "linear"})
        for method in ("space", "forecast"):
            for size in self.validation_sizes:
                limits = ValidationLimits(examples=size)
                yield MethodVariant(method, f"{size:,} to validate", validation_limits=limits)
            if self.without_labels:
                limits = ValidationLimits(labelled=False)
                yield MethodVariant(method, "no labels", validation_limits=limits)
            for floor in self.prunings:
                overrides = {"valuation.prune-below": floor}
                yield MethodVariant(method, f"pruned at {floor:g}", overrides)


def require_known(methods: Sequence[str]) -> None:
    """Refuse a name that is no method's."""
    names = [*METHODS, MEASURED]
    for method in methods:
        if method not in names:
            hint = suggest(method, names) or f" Use {', '.join(names)}."
            raise InputError(f"--method {method}: there is no such method.{hint}")


def has_curves(methods: Sequence[str], members: int, is_logistic: bool) -> bool:
    """Tell whether `measured` runs. Where it can't, it is refused if named, and else left out."""
    can_run = members >= _MIN_TO_MEASURE and not is_logistic
    if MEASURED in methods and not can_run:
        raise InputError(
            f"--method {MEASURED} needs at least {_MIN_TO_MEASURE} sites, and doesn't go with "
            "--truth logistic. Leave it out."
        )
    return can_run and (MEASURED in methods or not methods)


def variants_for(
    task: TaskType, methods: Sequence[str], ablations: Ablations
) -> list[MethodVariant]:
    """Return the variants to run: the truth, these methods or else all, and the ablations.

    A method that the task can't have is refused if it is named, and otherwise left out.
    """
    chosen = [method for method in METHODS if method in (TRUTH, *(methods or METHODS))]
    variants = [*map(MethodVariant, chosen), *ablations.variants()]
    if task.has_classes:
        return variants
    unsuited = [name for name, method in registry.METHODS.items() if method.needs_classes]
    named = [f"--method {method}" for method in methods if method in unsuited]
    if refused := named + ablations.needing_classes():
        raise InputError(
            f"{refused[0]} is only for classification, and the task is {task.name}. Leave it out."
        )
    if not methods:
        left_out = " and ".join(unsuited)
        log.warning("%s are left out, since they are only for classification.", left_out)
    return [variant for variant in variants if variant.method not in unsuited]
