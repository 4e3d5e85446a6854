"""Words what the check of a member's labels could tell, and how much it could have missed."""

from collections.abc import Iterator
from typing import Final

from fedtally.common.util.wording import listing
from fedtally.server.report.task_words import TaskWords
from fedtally.server.results.schema import Labels, Member, Report

# An estimate that may be 0, or this much more than it is, tells nothing.
_MAX_MARGIN: Final = 0.2
# The verdict names a member from this fraction of wrong labels that could pass.
_MUCH_MISSED: Final = 0.25
_MAX_NAMED: Final = 3


def wrong_labels(labels: Labels) -> str:
    """Return the estimated fraction of wrong labels with its margin, or "can't tell"."""
    margin = 2 * labels.error
    if margin > max(_MAX_MARGIN, labels.wrong):
        return "can't tell"
    return f"{labels.wrong:.0%} ± {margin:.0%}"


def limit_of_check(member: Member, report: Report) -> str:
    """Return a sentence on the wrong labels that a member could have unseen, if that is known."""
    could_miss = _could_miss(member)
    targets = TaskWords.of(report.settings).targets
    if could_miss is None:
        is_by_teachers = report.labels_checked and not member.class_counts
        is_said = _is_accused(member) or {"labels", "shuffled"}.intersection(member.unchecked)
        if is_by_teachers and not is_said:
            return f"The check can't tell whether only some of the {targets} are wrong."
        return ""
    if could_miss == 1:
        return "The check can't tell whether the labels are right."
    return f"The check could have missed wrong labels in up to {could_miss:.0%} of the examples."


def limits_of_checks(report: Report) -> Iterator[str]:
    """Yield the verdict's sentences on the members whose labels the check says little about."""
    if blocked := [member.name for member in report.ranked if "labels" in member.unchecked]:
        targets = TaskWords.of(report.settings).targets.capitalize()
        yield f"{targets} could not be checked at {_names(blocked)}, because of the inputs there."
    missed = {m.name: each for m in report.ranked if (each := _could_miss(m)) is not None}
    clauses = []
    if weak := {name: each for name, each in missed.items() if _MUCH_MISSED <= each < 1}:
        most = f"{max(weak.values()):.0%}"
        clauses.append(f"could have missed up to {most} wrong labels at {_names(list(weak))}")
    if blind := [name for name, each in missed.items() if each == 1]:
        clauses.append(f"can't tell at {_names(blind)}")
    if clauses:
        yield f"The check of labels {', and '.join(clauses)}."


def _could_miss(member: Member) -> float | None:
    return member.labels.could_miss if member.labels and not _is_accused(member) else None


def _is_accused(member: Member) -> bool:
    return any(finding.is_about_labels for finding in member.findings)


def _names(names: list[str]) -> str:
    return listing(names, most=_MAX_NAMED)
