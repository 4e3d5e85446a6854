"""Words how sure the report is, and where SPACE and the forecast disagree."""

from collections.abc import Iterator
from typing import Final

from fedtally.common.protocol.failures import OTHER_DATA
from fedtally.common.util.wording import listing, percent
from fedtally.server.report.basis import Basis
from fedtally.server.report.grave_warnings import grave_warnings
from fedtally.server.report.guessing import CONSIDER_AUROC, Guessing
from fedtally.server.report.retraining import largest_doubt
from fedtally.server.report.scores import ScoreWords
from fedtally.server.results.schema import Member, Report

# Sizes further apart than this are where SPACE is known to misjudge.
_UNEVEN_SIZES: Final = 2
# With fewer classes, scores spread more widely than the logistic's steepness was chosen for.
_FEW_CLASSES: Final = 5
# More validation examples are worth getting if they narrow the intervals by this fraction.
_USEFUL_NARROWING: Final = 0.15
# Two methods disagree on a member when they are this fraction of an even split apart.
_WIDE_GAP: Final = 0.25
# A member this many times larger or smaller than the median has an unusual size.
_UNUSUAL_SIZE: Final = 1.5
_STOPPED_EARLY: Final = "Sampling stopped before it reached the precision that the study asks for."
# Members' statistics give these only nearly.
_MERGED_NEARLY: Final = ("auroc", "average-precision", "c-index")


def caveats(report: Report) -> Iterator[str]:
    """Yield the sentences that say how sure the shares are: their margins, then any warnings."""
    yield from _margins(report)
    if report.judged_on == "holdouts" and report.metric in _MERGED_NEARLY:
        yield (
            f"The {ScoreWords.of(report.settings).name} is merged from members' statistics, so it "
            "is approximate, most of all where a member withheld counts too small to disclose."
        )
    yield from warnings(report)


def warnings(report: Report) -> Iterator[str]:
    """Yield the reasons for care that the intervals don't cover, but for the grave ones."""
    scoring = report.scoring
    by_score = Basis.of(report).by_score
    silent = [member.name for member in report.ranked if member.name not in report.judges]
    if report.judged_on == "holdouts" and silent:
        yield (
            f"Take care: no holdout of {listing(silent)} judged all the models, so the shares say "
            "what each member's data is worth to the others."
        )
    if not by_score:
        yield from _limits_of_space(report)
    elif scoring.utility == "logistic":
        yield "Take care: the ranges were not tested under the logistic utility."
    guessing = Guessing.of(report)
    if guessing and guessing.has_a_common_class and guessing.is_paid_for:
        yield (
            f"Take care: always answering {guessing.commonest} is right "
            f"{percent(guessing.accuracy)} of the time. Most of each share pays for that, so the "
            f"shares say little about the other classes. {CONSIDER_AUROC}"
        )
    if not scoring.converged and not by_score:
        yield _STOPPED_EARLY
    if scoring.pruned:
        yield "Weak coalitions were skipped to save time, which biases the shares."


def before_paying(report: Report) -> Iterator[str]:
    """Yield a sentence for each finding or event that may mean that a share was not earned."""
    for kind in ("duplicate", "repeats", "inconsistent", "own-evaluations"):
        if names := report.found_with(kind):
            yield f"Before you pay {listing(names)}, read the finding '{kind}'."
    yield from changed_data(report)


def changed_data(report: Report) -> Iterator[str]:
    """Yield a warning about the members whose data changed after it was scored."""
    history = report.training.history if report.training else ()
    failures = (each for result in history for each in result.missed.items())
    if changed := sorted({name for name, failure in failures if failure == OTHER_DATA}):
        yield (
            f"The data of {listing(changed)} changed after round one. Nothing from the new data "
            "was used, and the shares are for the old. A new run with --from values the new."
        )


def disagreements(report: Report) -> Iterator[str]:
    """Yield the sentences that compare SPACE's shares with the forecast's, if there are both."""
    members = [
        member
        for member in report.ranked
        if None not in (member.forecast_share, member.space_share)
    ]
    if len(members) < 2 or report.retraining:  # real trainings have overtaken both
        return
    apart = [member for member in members if abs(_gap(member)) > _WIDE_GAP / len(members)]
    if not apart:
        gap = percent(max(abs(_gap(member)) for member in members))
        yield f"Yes. SPACE and the forecast differ by at most {gap} of the whole on any member."
        return
    apart.sort(key=lambda member: -abs(_gap(member)))
    yield f"Not on {listing([member.name for member in apart], most=4)}."
    median_examples = sorted(member.examples or 0 for member in members)[len(members) // 2]
    for member in apart[:2]:
        yield (
            f"SPACE gives {member.name} {percent(member.space_share)} and the forecast "
            f"{percent(member.forecast_share)}{_likely_cause(member, median_examples)}."
        )
    if report.scoring.used_surrogate:  # which those trials were of
        yield "In trials, the forecast has usually been the closer to real retraining."
    elif not report.settings.metric.is_accuracy:
        yield f"Only the forecast goes by {ScoreWords.of(report.settings).name}."


def _gap(member: Member) -> float:
    """Return SPACE's share less the forecast's."""
    return (member.space_share or 0) - (member.forecast_share or 0)


def _likely_cause(member: Member, median_examples: int) -> str:
    """Return a clause on why the methods disagree about a member, or nothing if it is unclear."""
    size = (member.examples or 0) / median_examples
    space_gives_less = _gap(member) < 0
    if space_gives_less and any(finding.is_about_labels for finding in member.findings):
        return ": SPACE is harder on wrong labels"
    size_explains = size > _UNUSUAL_SIZE if space_gives_less else size < 1 / _UNUSUAL_SIZE
    if size_explains:
        return ": SPACE barely counts how much data a member has"
    return ""


def _margins(report: Report) -> Iterator[str]:
    """Yield the sentences on the shares' intervals."""
    narrowing = report.scoring.narrowing
    if narrowing is None:
        yield "This method gives no error margin, so don't read much into a small gap."
        return
    if len(report.ranked) == 1:
        return
    if any(grave_warnings(report)):
        yield "Not sure at all: the ranges don't allow for the warning that opens this report."
        return
    truth = "the true share" if report.retraining else "what retraining would give"
    yield f"Each share has a range, meant to hold {truth} nine times in ten."
    if not report.scoring.converged and Basis.of(report).by_score:
        yield f"{_STOPPED_EARLY} The ranges allow for that."
    ties = _ties(report)
    for tie in ties[:2]:
        yield f"{listing([member.name for member in tie])} can't be told apart."
    if len(ties) > 2:
        yield "Nor can others whose ranges overlap."
    if not ties:
        yield "No two ranges overlap, so the order is clear."
    basis = Basis.of(report)
    if basis.has_budget:
        yield "The privacy budget's noise hides differences, so the shares lean towards even."
    if for_privacy := report.scoring.privacy_narrowing:
        yield f"It takes {for_privacy:.0%} of the ranges' width, and less at a larger epsilon."
    if report.retraining:
        yield from largest_doubt(report.retraining, basis)
    elif narrowing >= _USEFUL_NARROWING:
        yield f"Four times the {basis.kind} examples would narrow the ranges by {narrowing:.0%}."
    else:
        yield f"A larger {basis.kind} set would not help much."


def _ties(report: Report) -> list[list[Member]]:
    """Return the longest runs of neighbours by rank in which every two intervals overlap."""
    runs: list[list[Member]] = []
    ranked = report.ranked
    for first, member in enumerate(ranked):
        run = [member]
        # Every two intervals overlap as long as some part is common to them all.
        low, high = member.interval or (0, 1)
        for other in ranked[first + 1 :]:
            other_low, other_high = other.interval or (0, 1)
            low, high = max(low, other_low), min(high, other_high)
            if low > high:
                break
            run.append(other)
        is_within_last_run = bool(runs) and runs[-1][-1] is run[-1]
        if len(run) > 1 and not is_within_last_run:
            runs.append(run)
    return runs


def _limits_of_space(report: Report) -> Iterator[str]:
    """Yield a warning for each way in which this study is one that SPACE misjudges."""
    scores = ScoreWords.of(report.settings)
    if not scores.metric.is_accuracy:
        yield f"Take care: these shares are SPACE's, which doesn't go by {scores.name}."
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
