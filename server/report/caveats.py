"""How sure the report is, and where its two methods part, in plain words."""

from collections.abc import Iterator

from fedtally.common.util.wording import listing, percent
from fedtally.server.results.schema import Member, Report

# Sizes further apart than this are where SPACE is known to misjudge.
_UNEVEN_SIZES = 2
# With fewer classes, scores spread more widely than the logistic's steepness was chosen for.
_FEW_CLASSES = 5
# A class this many times its even part makes plain accuracy easy to earn.
_UNEVEN = 1.25
_WORTH_MORE_VALIDATION = 0.15
# Two methods disagree on a member when they are this part of an even split apart.
_WIDE_GAP = 0.25
_STOPPED_EARLY = "Sampling stopped before it reached the precision that the study asks for."


def caveats(report: Report) -> Iterator[str]:
    yield from _margins(report)
    yield from warnings(report)


def warnings(report: Report) -> Iterator[str]:
    """Reasons for doubt that the ranges don't cover."""
    scoring = report.scoring
    if not report.validation_labelled:
        yield (
            "The validation set has no labels, so the members' own models supplied them. A share "
            "then measures agreement with the others: a mistake that most members make is "
            "rewarded, accuracies are overstated, and nobody's labels were checked. Don't pay by "
            "these shares."
        )
    if report.method != "forecast":
        yield from _limits_of_space(report)
    elif scoring.utility == "logistic":
        yield "Take care: the ranges were not tested under the logistic utility."
    guessing = max(report.validation_counts) / sum(report.validation_counts)
    if report.is_balanced:
        guessing = 1 / sum(map(bool, report.validation_counts))
    accuracy = scoring.extractor_accuracy
    if report.method == "forecast":
        accuracy = max(scoring.score_together, *(m.score_alone or 0 for m in report.ranked))
    if accuracy <= guessing + 0.1 * (1 - guessing):
        yield (
            f"Don't rely on these shares: the model behind them is right {percent(accuracy)} of "
            "the time, which is little or no better than guessing. Check the model, the learning "
            "rate and the validation set."
        )
    pays_for_guessing = 2 * guessing > accuracy + scoring.chance_score
    if (
        report.method == "forecast"
        and pays_for_guessing
        and not report.is_balanced
        and guessing > _UNEVEN * scoring.chance_score
    ):
        commonest = report.classes[report.validation_counts.index(max(report.validation_counts))]
        yield (
            f"Take care: always answering {commonest} is right {percent(guessing)} of the time. "
            "Most of each share pays for that, so the shares say little about the other classes. "
            "Consider valuation.metric=balanced-accuracy."
        )
    if not scoring.converged and report.method != "forecast":
        yield _STOPPED_EARLY
    if scoring.pruned:
        yield "Weak coalitions were skipped to save time, which biases the shares."


def disagreements(report: Report) -> Iterator[str]:
    members = [member for member in report.ranked if member.forecast_share is not None]
    if len(members) < 2:
        return
    apart = [member for member in members if abs(_gap(member)) > _WIDE_GAP / len(members)]
    if not apart:
        most = percent(max(abs(_gap(member)) for member in members))
        yield f"Yes. SPACE and the forecast differ by at most {most} of the whole on any member."
        return
    apart.sort(key=lambda member: -abs(_gap(member)))
    yield f"Not on {listing([member.name for member in apart], most=4)}."
    usual = sorted(member.examples or 0 for member in members)[len(members) // 2]
    for member in apart[:2]:
        yield (
            f"SPACE gives {member.name} {percent(member.space_share)} and the forecast "
            f"{percent(member.forecast_share)}{_likely_cause(member, usual)}."
        )
    yield "In trials, the forecast has usually been the closer to real retraining."


def _gap(member: Member) -> float:
    return (member.space_share or 0) - (member.forecast_share or 0)


def _likely_cause(member: Member, usual_examples: int) -> str:
    size = (member.examples or 0) / usual_examples
    if _gap(member) < 0 and any(finding.is_about_labels for finding in member.findings):
        return ": SPACE is harder on wrong labels"
    if (size > 1.5) if _gap(member) < 0 else (size < 1 / 1.5):
        return ": SPACE barely counts how much data a member has"
    return ""


def _margins(report: Report) -> Iterator[str]:
    if (narrowing := report.scoring.narrowing) is None:
        yield "This method gives no error margin, so don't read much into a small gap."
        return
    if len(report.ranked) == 1:
        return
    yield "Each share has a range, meant to hold what retraining would give nine times in ten."
    if not report.scoring.converged and report.method == "forecast":
        yield f"{_STOPPED_EARLY} The ranges allow for that."
    ties = _ties(report)
    for tie in ties[:2]:
        yield f"{listing([member.name for member in tie])} can't be told apart."
    if ties[2:]:
        yield "Nor can others whose ranges overlap."
    if not ties:
        yield "No two ranges overlap, so the order is clear."
    if narrowing >= _WORTH_MORE_VALIDATION:
        yield f"Four times the validation examples would narrow the ranges by {narrowing:.0%}."
    else:
        yield "A larger validation set would not help much."


def _ties(report: Report) -> list[list[Member]]:
    """Runs of neighbours by rank, in which every two intervals overlap."""
    runs: list[list[Member]] = []
    ranked = report.ranked
    for first, member in enumerate(ranked):
        run = [member]
        for other in ranked[first + 1 :]:
            if not all(other.is_tied_with(earlier) for earlier in run):
                break
            run.append(other)
        if len(run) > 1 and not (runs and runs[-1][-1] is run[-1]):
            runs.append(run)
    return runs


def _limits_of_space(report: Report) -> Iterator[str]:
    sizes = [member.examples or 1 for member in report.ranked]
    if max(sizes) > _UNEVEN_SIZES * min(sizes):
        yield (
            f"Take care: members hold from {min(sizes):,} to {max(sizes):,} examples, and SPACE "
            "barely rewards having more."
        )
    if len(report.classes) < _FEW_CLASSES and report.scoring.utility == "logistic":
        yield (
            f"Take care: with only {len(report.classes)} classes, SPACE blows chance differences "
            "up, and a sound member can get no share. Compare a run with valuation.utility=linear."
        )
