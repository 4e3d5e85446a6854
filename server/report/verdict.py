"""Words the answers at the top of the report, for a reader who knows neither paper."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Final

from fedtally.common.protocol.failures import OTHER_DATA
from fedtally.common.util.wording import counted, group_title, listing, percent, span
from fedtally.server.report.basis import Basis
from fedtally.server.report.caveats import caveats, disagreements, warnings
from fedtally.server.report.gains import own_gains
from fedtally.server.report.grave_warnings import ERRORS_OF_A_FINAL_SCORE, grave_warnings
from fedtally.server.report.label_check import limits_of_checks
from fedtally.server.report.retraining import forecast_check
from fedtally.server.report.scores import MEASURED_ON, ScoreWords
from fedtally.server.report.task_words import TaskWords
from fedtally.server.results.schema import Member, Report, RoundResult
from fedtally.server.results.settlement import Settlement

# The kinds of finding that leave a member nothing to repair.
_NOT_FAULTS: Final = ("missing-classes", "few-examples", "own-evaluations")
# A member's negative value can be chance while it is within this many of the score's errors.
_ERRORS_OF_A_VALUE: Final = 2
WARNING: Final = "Warning"
"""The heading of the grave warnings, which come first on every page."""


@dataclass(frozen=True)
class Answer:
    """A question that a reader would ask, and the sentences that answer it."""

    question: str
    text: str

    @property
    def is_warning(self) -> bool:
        """Whether it says not to pay by the shares."""
        return self.question == WARNING


def verdict(report: Report, settlement: Settlement | None = None) -> list[Answer]:
    """Return the report's main answers, in the order in which they are shown."""
    return collect_answers(
        {
            WARNING: grave_warnings(report),
            "Who contributes most?": _top_contributors(report),
            "Whose data needs a look?": _data_problems(report),
            "What should we do next?": _next_steps(report, settlement),
            "Who gains by joining?": own_gains(report),
            "Who should train together?": _groups(report),
            "Who was not scored?": _unscored(report),
            "Were the rules changed?": _rule_changes(report),
            "Forecast or measured?": forecast_check(report),
            "How sure is this?": caveats(report),
            "Do the methods agree?": disagreements(report),
            "How did training go?": _training(report),
        }
    )


def collect_answers(questions: Mapping[str, Iterator[str]]) -> list[Answer]:
    """Join each question's sentences into an answer, and drop the questions that have none."""
    answers = [Answer(question, " ".join(sentences)) for question, sentences in questions.items()]
    return [answer for answer in answers if answer.text]


def _top_contributors(report: Report) -> Iterator[str]:
    best, *others = report.ranked
    if not best.share:
        if Basis.of(report).by_score:
            baseline = ScoreWords.of(report.settings).baseline
            yield f"No member's data improves on {baseline}, so nobody has a share."
        elif any(any(member.class_counts or ()) for member in report.ranked):
            yield "No member's data scored better than chance, so nobody has a share."
        else:
            yield "Every class was too small to disclose at every member, so nobody has a share."
    elif not others:
        yield f"{best.name} is the only member scored, so it has the whole share."
    else:
        tied = [m.name for m in report.ranked if percent(m.share) == percent(best.share)]
        each = " each" if len(tied) > 1 else ""
        within = f" (range {span(best.interval)})" if best.interval else ""
        yield f"{listing(tied)}, with a share of {percent(best.share)}{each}{within}."
        yield f"An even split would give every member {percent(1 / len(report.ranked))}."
    if rare := [member for member in report.ranked if member.rare_classes]:
        holders = [f"{m.name} ({listing(m.rare_classes, most=3)})" for m in rare]
        yield f"Rare classes depend on {listing(holders, most=4)}."


def _data_problems(report: Report) -> Iterator[str]:
    members = report.ranked
    task = TaskWords.of(report.settings)
    for kind, words in task.findings.items():
        if names := report.found_with(kind):
            yield words.summary.format(listing(names))
    if unexplained := [m for m in members if (m.value or 0) < 0 and not m.findings]:
        harm = "worsens" if report.settings.metric.is_negated else "lowers"
        names = [member.name for member in unexplained]
        yield (
            f"Data from {listing(names)} {harm} the score and earns no share, with no fault found."
        )
        if all(_harm_can_be_chance(member, report) for member in unexplained):
            yield "That can be chance."
    if report.labels_checked and not unexplained and not any(m.findings for m in members):
        yield "Nobody's stands out."
    yield from limits_of_checks(report)
    yield from _unchecked(report, task)
    if report.judged_on == "validation" and not report.labels_checked:
        needed = "more" if report.validation_labelled else "labelled"
        targets = task.targets.capitalize()
        yield f"{targets} could not be checked: that takes {needed} validation examples."


def _unchecked(report: Report, task: TaskWords) -> Iterator[str]:
    faults_by_place: dict[str, list[str]] = {}
    for fault, words in task.unchecked.items():
        if names := [member.name for member in report.ranked if fault in member.unchecked]:
            place = "any member" if len(names) == len(report.ranked) else listing(names, most=3)
            faults_by_place.setdefault(place, []).append(words)
    if faults_by_place:
        unseen = [f"{listing(faults)} at {place}" for place, faults in faults_by_place.items()]
        yield f"The checks could have missed {'; '.join(unseen)}."


def _harm_can_be_chance(member: Member, report: Report) -> bool:
    error = report.formation.score_error
    if error is None or not Basis.of(report).in_points:
        return True
    return -(member.value or 0) <= _ERRORS_OF_A_VALUE * error


def _next_steps(report: Report, settlement: Settlement | None) -> Iterator[str]:
    is_fit_to_pay_by = not any(grave_warnings(report))
    if not is_fit_to_pay_by:
        yield "Move no money by this report. Find the cause of the warning, and run again."
    elif any(warnings(report)):
        yield "Before any money moves, read the warning under \u201cHow sure is this?\u201d"
    worst_first = reversed(report.ranked)
    faulty = [m.name for m in worst_first if any(f.kind not in _NOT_FAULTS for f in m.findings)]
    repairs = []
    if faulty:
        repairs.append(f"{listing(faulty, most=3)} check the data")
    if unscored := [member.name for member in report.unscored]:
        repairs.append(f"{listing(unscored, most=3)} reconnect")
    if not is_fit_to_pay_by:
        if repairs:
            yield f"Have {', and '.join(repairs)} first."
        return
    yield "Send each member its statement."
    if repairs:
        yield f"Have {', and '.join(repairs)}, and then run again."
    steps = []
    if not settlement:
        steps.append("settle the pool")
    if not report.training:
        steps.append("train" if len(report.groups) == 1 else "choose which groups train")
    if steps:
        opening = "To go on as things stand," if repairs else "Then"
        yield f"{opening} {listing(steps)}."


def _rule_changes(report: Report) -> Iterator[str]:
    if report.changes:
        changed = listing([str(change) for change in report.changes], most=3)
        yield f"Yes. This run departs from the agreed study with {changed}."
    if report.training and report.training.changes:
        changed = listing([str(change) for change in report.training.changes], most=3)
        yield f"After the report, training was given {changed}."


def _groups(report: Report) -> Iterator[str]:
    joint_groups = [group.members for group in report.groups if len(group.members) > 1]
    alone = [group.members[0] for group in report.groups if len(group.members) == 1]
    if len(report.ranked) == 1:
        yield f"{alone[0]} has nobody to train with."
    elif not joint_groups:
        yield "Nobody: no group is worth its cost, so each member should train alone."
        yield from _everyone_gains_nothing(report)
    elif len(report.groups) == 1:
        yield f"All {len(report.ranked)} scored members, as one group."
    else:
        for names in joint_groups[:3]:
            yield f"{listing(names)} should train together."
        if more := joint_groups[3:]:
            yield f"The report lists {counted(len(more), 'more group')}."
        if leavers := [name for name in alone if _gains_alone(name, report)]:
            yield f"{listing(leavers)} would do better alone."
        if left_out := [name for name in alone if name not in leavers]:
            yield f"No group takes in {listing(left_out)}."
        best = report.groups[0].forecast_score
        prospects = report.ranked[0].prospects  # any member's has the score with everyone
        together = prospects.with_everyone.score if prospects else None
        if warning := list(_everyone_gains_nothing(report)):
            yield from warning
        elif best is not None and together is not None:
            scores = ScoreWords.of(report.settings)
            yield (
                f"The best group {Basis.of(report).reaches} {scores.named(best)}, and everyone "
                f"together {scores.show(together)}."
            )
            if abs(best - together) < (report.formation.score_error or 0):
                yield "That difference can be chance."


def _gains_alone(name: str, report: Report) -> bool:
    """Tell whether a member that is alone scores higher than it would with the largest group."""
    [separation] = [group.separation for group in report.groups if group.members == (name,)]
    return separation is not None and separation.ours.gain > 0


def _everyone_gains_nothing(report: Report) -> Iterator[str]:
    """Yield a warning if a group gains, and everyone's forecast is held up only by the baseline."""
    scoring = report.scoring
    scores = ScoreWords.of(report.settings)
    best = report.groups[0].forecast_score
    if scores.counts_from_chance or not Basis.of(report).by_score or best is None:
        return
    if scoring.score_together <= scoring.chance_score < best:
        yield (
            f"The best group {Basis.of(report).reaches} {scores.named(best)}. Everyone together "
            f"would not improve on {scores.baseline}, and may do far worse."
        )


def _unscored(report: Report) -> Iterator[str]:
    for member in report.unscored[:3]:
        yield f"{member.name} is {member.status}: it {member.reason}."
    if more := report.unscored[3:]:
        yield f"Nor could {listing([member.name for member in more])} be scored."
    if report.unscored:
        yield "That says nothing about what their data is worth. The shares are among the rest."


def _training(report: Report) -> Iterator[str]:
    training = report.training
    if training is None:
        return
    first, *others = training.last_round
    model = (
        "the model" if training.groups == "one" else f"{group_title(first.group).lower()}'s model"
    )
    scores = ScoreWords.of(report.settings)
    data = MEASURED_ON[training.measured_on]
    # Only a group's own members judge its rounds, so then no two scores are on the same examples.
    is_split = training.groups != "one" and len(report.groups) > 1
    by_own_members = is_split and training.measured_on == "holdouts"
    if by_own_members:
        data = "holdouts of its own members"
    if first.score is None:
        outcome = "has no score, since none of its members' holdouts could judge it"
    elif scores.metric.is_accuracy:
        averaging = ", as a mean over its classes" if report.is_balanced else ""
        outcome = f"is right on {percent(first.score)} of the {data}{averaging}"
    else:
        outcome = f"reaches {scores.named(first.score)} on the {data}"
    yield f"After {counted(first.round, 'round')}, {model} {outcome}."
    if not by_own_members:
        yield from _worse_than_the_baseline(first, report)
    if training.measured_on == "validation" and not report.validation_labelled:
        yield "That is against guessed labels. Give the study a test set to measure it."
    if training.groups == "one" and training.weights == "size":
        yield "All scored members trained it, weighted by size and not by these shares."
    if others:
        reached = [f"{group_title(r.group).lower()} at {scores.show(r.score)}" for r in others]
        opening = "On other holdouts, so not to compare" if by_own_members else "For comparison"
        yield f"{opening}: {listing(reached)}."
    if missed := sorted({name for result in training.history for name in result.missed}):
        yield f"{listing(missed)} missed at least one round."
    failures = (each for result in training.history for each in result.missed.items())
    if changed := sorted({name for name, failure in failures if failure == OTHER_DATA}):
        yield (
            f"The data of {listing(changed)} changed after round one. Nothing from the new data "
            "was used, and the shares are for the old. A new run with --from values the new."
        )


def _worse_than_the_baseline(result: RoundResult, report: Report) -> Iterator[str]:
    """Yield a warning if a final model is clearly worse than what needs no member's data."""
    baseline = report.scoring.chance_score
    margin = ERRORS_OF_A_FINAL_SCORE * (report.formation.score_error or 0)
    is_worse = result.score is not None and result.score < baseline - margin
    if not (Basis.of(report).by_score and is_worse):
        return
    scores = ScoreWords.of(report.settings)
    yield (
        f"Take care: that is worse than the {scores.show(baseline)} that {scores.baseline} gives "
        f"on the {MEASURED_ON[report.judged_on]}."
    )
    best = report.groups[0].members
    harmful = [m.name for m in report.ranked if (m.value or 0) < 0 and m.name not in best]
    if harmful and report.plan == "one":
        yield f"With training.groups=best, it would train without {listing(harmful)}."
