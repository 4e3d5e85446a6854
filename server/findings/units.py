"""The check for targets in another unit, from a member's summary: docs/findings.md, "Units"."""

import math
import statistics
from collections.abc import Callable, Iterator
from typing import Final

from fedtally.common.protocol.requests import Profile
from fedtally.common.tasks.regression import Regression
from fedtally.common.tasks.survival import Survival
from fedtally.common.tasks.task_type import TaskType
from fedtally.server.evidence.schema import Evidence
from fedtally.server.findings.observations import compared_with, finding_of, observe, to_two_digits
from fedtally.server.results.schema import Finding, Observation

# With fewer, on either side, a mean and a deviation say too little.
_MIN_EXAMPLES: Final = 10
# Sound sites' targets, and their times of follow-up, differ by less than this factor.
_MIN_FACTOR: Final = 6
_MIN_NAMED_FACTOR: Final = 1.5
_MAX_FACTOR: Final = 1e15
# In the validation set's deviations. Sound sites' means are nearer to its mean than this.
_MIN_OFFSET: Final = 3
# Of two members that differ, either could be the odd one.
_MIN_MEMBERS: Final = 3

_Summary = tuple[float, ...]


def unit_findings(profile: Profile, evidence: Evidence) -> Iterator[Finding]:
    """Yield `other-unit` if a member's targets are on another scale than the validation set's."""
    task = evidence.metadata.settings.data.task_type
    if not has_unit(task) or min(profile.examples, len(evidence.targets)) < _MIN_EXAMPLES:
        return
    if seen := _CHECKS[type(task)](profile.summary, tuple(task.summary(evidence.targets, 1))):
        yield finding_of("other-unit", (), [seen])


def has_unit(task: TaskType) -> bool:
    """Tell whether a task's targets are measured in a unit."""
    return type(task) in _CHECKS


def unit_findings_among(profile: Profile, evidence: Evidence) -> list[Finding] | None:
    """Compare a member's targets with the median member's. None means that too few are known."""
    task = evidence.metadata.settings.data.task_type
    if not has_unit(task):
        return []
    profiles = evidence.metadata.profiles.values()
    # A summary's second number, a deviation or a mean time, is 0 if it is withheld.
    known = [p.summary for p in profiles if p.examples >= _MIN_EXAMPLES and p.summary[1] > 0]
    if len(known) < _MIN_MEMBERS or profile.summary not in known:
        return None
    first, second = (statistics.median(column) for column in zip(*known, strict=True))
    if isinstance(task, Regression):  # as in a pooled set, the deviation spans the sites' means
        second = math.hypot(second, statistics.median(abs(mean - first) for mean, _ in known))
    seen = _CHECKS[type(task)](profile.summary, (first, second))
    return [finding_of("other-unit", (), [compared_with("members", seen)])] if seen else []


def _quantities(own: _Summary, usual: _Summary) -> Observation | None:
    mean, deviation = own
    if deviation <= 0:  # withheld, or one target throughout
        return None
    usual_mean, usual_deviation = map(float, usual)
    # The root mean square. Unlike the deviation, it is not small for a site of a narrow range.
    factor = _factor(math.hypot(mean, deviation), math.hypot(usual_mean, usual_deviation))
    spread = _factor(deviation, usual_deviation)
    is_far = abs(mean - usual_mean) > _MIN_OFFSET * max(usual_deviation, deviation / factor)
    if not (is_far or _times_apart(factor) > _MIN_FACTOR):
        return None
    # A factor stretches the spread too. A scale that starts elsewhere leaves it as it is.
    is_stretched = _times_apart(spread / factor) < _times_apart(spread)
    if (is_stretched and _times_apart(factor) > _MIN_NAMED_FACTOR) or not is_far:
        return _scale("target-scale", factor)
    means = {"mean": to_two_digits(mean), "validation_mean": to_two_digits(usual_mean)}
    return observe("target-offset", **means)


def _times(own: _Summary, usual: _Summary) -> Observation | None:
    _, mean_time = own
    factor = _factor(mean_time, float(usual[1]))
    if mean_time > 0 and _times_apart(factor) > _MIN_FACTOR:
        return _scale("time-scale", factor)
    return None


def _factor(own: float, usual: float) -> float:
    """Divide, within bounds that keep any summary's factor printable."""
    return min(max(own / usual, 1 / _MAX_FACTOR), _MAX_FACTOR)


def _times_apart(factor: float) -> float:
    return max(factor, 1 / factor)


def _scale(code: str, factor: float) -> Observation:
    return observe(code, factor=to_two_digits(_times_apart(factor)), is_larger=factor > 1)


_CHECKS: Final[dict[type[TaskType], Callable[[_Summary, _Summary], Observation | None]]] = {
    Regression: _quantities,
    Survival: _times,
}
