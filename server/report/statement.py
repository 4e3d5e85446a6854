"""Words a member's statement. These sentences name nobody else, and give none of their numbers."""

from collections.abc import Iterator
from typing import Final

from fedtally.common.util.wording import (
    counted,
    group_title,
    listing,
    money,
    payers,
    percent,
    span,
)
from fedtally.server.report.caveats import warnings
from fedtally.server.report.scores import ScoreWords
from fedtally.server.report.task_words import TaskWords
from fedtally.server.report.verdict import Answer, collect_answers
from fedtally.server.results.schema import Member, Report
from fedtally.server.results.settlement import STALE, Settlement
from fedtally.server.valuation.registry import METHODS

_MAX_WEAK_CLASSES: Final = 3
# Above this accuracy, a class has little left to gain.
_LEARNED_ACCURACY: Final = 0.98


def answers_for(member: Member, report: Report, settlement: Settlement | None) -> list[Answer]:
    """Return the answers at the top of a member's statement."""
    return collect_answers(
        {
            "Your share": _share(member, report),
            "Your money": _money(member, report, settlement),
            "Your group": _group(member, report),
        }
    )


def advice_for(member: Member, report: Report) -> Iterator[str]:
    """Yield the steps that would raise a member's share."""
    kinds = {finding.kind for finding in member.findings}
    counts = member.class_counts or ()
    task = TaskWords.of(report.settings)
    for kind, words in task.findings.items():
        if kind in kinds and words.remedy:
            yield words.remedy
    if lacking := [name for name, count in zip(report.classes, counts, strict=False) if not count]:
        yield f"Add examples of {listing(lacking)}. You show none, so you earn little for them."
    by_accuracy = sorted(zip(report.scoring.class_accuracy or (), report.classes, strict=False))
    weakest = [
        f"{name} ({accuracy:.0%} right)"
        for accuracy, name in by_accuracy[:_MAX_WEAK_CLASSES]
        if accuracy < _LEARNED_ACCURACY
    ]
    if weakest:
        yield f"Add sound examples where the model of all members is weakest: {listing(weakest)}."
    if METHODS[report.method].scores_accuracy:
        of_any_class = " of any class" if task.has_classes else ""
        yield f"More sound examples{of_any_class} help, though each adds less than the last."
    else:
        yield "Hold a mix of examples like the validation set's. This method barely counts size."


def _share(member: Member, report: Report) -> Iterator[str]:
    if member.status != "scored":
        yield f"None: your site is listed as {member.status}, because it {member.reason}."
        yield "That says nothing about what your data is worth. Take part in a new run to find out."
        return
    within = f", with a likely range of {span(member.interval)}" if member.interval else ""
    yield f"{percent(member.share)}{within}, for {counted(member.examples or 0, 'example')}."
    value = member.value or 0
    if METHODS[report.method].scores_accuracy and report.scoring.utility == "linear":
        scores = ScoreWords.of(report.settings)
        yield f"On average your data {scores.effect(value)}."
        if not scores.metric.is_accuracy:
            yield scores.point
        if not scores.counts_from_chance:
            yield f"Values count from {scores.baseline}."
    if value < 0:
        yield "A negative value earns nothing, and is never a debt."
    if any(warnings(report)):
        yield "The full report gives reasons for caution about all the shares."


def _money(member: Member, report: Report, settlement: Settlement | None) -> Iterator[str]:
    if settlement is None:
        yield "The pool has not been settled yet."
        return
    account = settlement.of(member.name)
    rules = report.settings.settlement
    currency = rules.currency
    yield (
        f"You get {money(account.payout, currency)} and pay {money(account.cost, currency)}, "
        f"a net of {money(account.net, currency)}."
    )
    sources = []
    if account.fee:
        sources.append(f"a fee of {money(account.fee, currency)}")
    if member.status == "scored":
        share = f"{member.share:.4%}" if report.ranked[0].share else "an even part"
        sources.append(
            f"{share} of the {money(settlement.by_shares, currency)} that goes by shares"
        )
    if sources:
        yield f"The payout is {listing(sources)}."
    if account.cost:
        total_cost = money(settlement.cost, currency)
        rule = ScoreWords.of(report.settings).cost_rule(rules.cost_rule)
        yield f"You bear {account.cost_part:.4%} of a cost of {total_cost}, by the {rule} rule."
    if settlement.is_stale_under(report.plan):
        yield STALE
    elif settlement.cost and settlement.plan != report.settings.training.groups:
        yield f"By a change after the report, the cost is borne by {payers(settlement.plan)}."


def _group(member: Member, report: Report) -> Iterator[str]:
    prospects = member.prospects
    if prospects is None:
        return
    [group] = [group for group in report.groups if group.label == member.group]
    if len(group.members) == 1:
        yield f"{group_title(group.label)}, alone."
    else:
        yield f"{group_title(group.label)}, of {len(group.members)} members."
        gain = prospects.in_group.net - prospects.alone.net
        if gain > 0:
            yield "Joining it is worth your part of its cost."
        elif -gain < _tolerated_loss(report):
            yield "Joining it nets you no more than training alone, but that can be chance."
        else:
            yield "Joining it is not worth your part of its cost."
    if report.plan == "one" and len(report.groups) > 1:
        yield "The study trains one model with everyone all the same."
    elif report.plan == "best" and group != report.groups[0]:
        yield "The study trains only the best group's model, so you get none."
    model = report.training.model_of(member) if report.training else None
    if model:
        yield f"Your model goes to your kit's records folder. The coordinator keeps it as {model}."


def _tolerated_loss(report: Report) -> float:
    """Return the loss of benefit that did not count against a merge."""
    formation = report.formation
    if not formation.tolerates_losses:
        return 0
    return 100 * report.settings.groups.point_value * (formation.score_error or 0)
