"""Words a member's statement. These sentences name nobody else, and give none of their numbers."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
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
from fedtally.server.report.basis import Basis
from fedtally.server.report.caveats import warnings
from fedtally.server.report.gains import (
    SIGNS,
    beats,
    falls_back,
    has_holdouts,
    how_known,
    points,
    points_span,
    why_apart,
    why_no_own_gain,
)
from fedtally.server.report.grave_warnings import grave_warnings
from fedtally.server.report.joining import joining_in_words
from fedtally.server.report.retraining import remedy, share_basis
from fedtally.server.report.scores import ScoreWords
from fedtally.server.report.task_words import TaskWords
from fedtally.server.results.gains import OwnGain
from fedtally.server.results.joining import Joining
from fedtally.server.results.schema import Member, Report
from fedtally.server.results.settlement import STALE, Settlement

_MAX_WEAK_CLASSES: Final = 3
# Above this accuracy, a class has little left to gain.
_LEARNED_ACCURACY: Final = 0.98
WARNING: Final = "Warning"


@dataclass(frozen=True)
class Answer:
    """A question that a reader would ask, and the sentences that answer it."""

    question: str
    text: str

    @property
    def is_warning(self) -> bool:
        """Whether it says not to pay by the shares."""
        return self.question == WARNING


def collect_answers(questions: Mapping[str, Iterator[str]]) -> list[Answer]:
    """Join each question's sentences into an answer, and drop the questions that have none."""
    answers = [Answer(question, " ".join(sentences)) for question, sentences in questions.items()]
    return [answer for answer in answers if answer.text]


def answers_for(member: Member, report: Report, settlement: Settlement | None) -> list[Answer]:
    """Return the answers at the top of a member's statement."""
    gain = {"Your own gain": _own_gain(member, report)}
    share = {"Your share": _share(member, report)}
    joining = Joining.of(member, report, settlement)
    currency = report.settings.settlement.currency
    rest = {
        "Your money": _money(member, report, settlement),
        "Worth joining?": joining_in_words(joining, currency) if joining else iter(()),
        "Your group": _group(member, report),
    }
    first = gain | share if has_holdouts(report) else share | gain
    return collect_answers({WARNING: grave_warnings(report, member)} | first | rest)


def options_for(member: Member, report: Report) -> dict[str, str]:
    """Return the title of each distinct way in which a member could train, by its field's name."""
    if member.prospects is None or (member.own is None and member.prospects.alone.score is None):
        return {}
    options = {"alone": "Alone"}
    if _has_a_smaller_group(member, report):
        options["in_group"] = "In your group"
    if len(report.ranked) > 1:
        options["with_everyone"] = "With everyone"
    return options


def unchecked_in_words(member: Member, report: Report) -> str:
    """Return a sentence on the faults that a member's data could have unseen, if there are any."""
    faults = TaskWords.of(report.settings).unchecked
    unseen = [words for fault, words in faults.items() if fault in member.unchecked]
    return f"The checks could have missed {listing(unseen)}." if unseen else ""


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
    if Basis.of(report).by_score:
        of_any_class = " of any class" if task.has_classes else ""
        yield f"More sound examples{of_any_class} help, though each adds less than the last."
    else:
        yield "Hold a mix of examples like the validation set's. This method barely counts size."


def _has_a_smaller_group(member: Member, report: Report) -> bool:
    """Tell whether a member's group is neither itself alone nor everyone."""
    [size] = [len(group.members) for group in report.groups if group.label == member.group]
    return 1 < size < len(report.ranked)


def _own_gain(member: Member, report: Report) -> Iterator[str]:
    def in_words(gain: OwnGain) -> str:
        within = f"range {points_span(gain.interval)}, {how_known(gain)}"
        return f"{points(gain.gain)} points ({within}): {SIGNS[gain.sign]}"

    if member.status != "scored" or len(report.ranked) == 1:
        return
    own = member.own
    if own is None:
        if has_holdouts(report):
            yield f"Not known, because your site {why_no_own_gain(member)}."
        else:
            yield f"Not known: models were judged only on {Basis.of(report).pooled}."
        return
    yield (
        "On your own holdout, training with everyone and not alone gives you "
        f"{in_words(own.gain_with_everyone)}."
    )
    if falls_back(member, report):
        yield (
            f"That counts on your falling back on {ScoreWords.of(report.settings).baseline}. "
            "Everyone's model itself may do far worse for you."
        )
    if _has_a_smaller_group(member, report):
        yield f"Training in your group gives you {in_words(own.gain_in_group)}."
    if own.personal:
        yield f"Your personal model, fine-tuned on your data, clearly beats {beats(own.personal)}."


def _share(member: Member, report: Report) -> Iterator[str]:
    if member.status != "scored":
        yield f"None: your site is listed as {member.status}, because it {member.reason}."
        yield "That says nothing about what your data is worth. Take part in a new run to find out."
        return
    within = f", with a likely range of {span(member.interval)}" if member.interval else ""
    yield f"{percent(member.share)}{within}, for {counted(member.examples or 0, 'example')}."
    has_siblings = sum(other.owner_name == member.owner_name for other in report.ranked) > 1
    if has_siblings:
        yield "Your owner is valued as one, and this is your part of its share."
    if member.recused_share is not None:
        whose = "your owner's" if has_siblings else "your own"
        yield f"Without {whose} evaluations it would be {percent(member.recused_share)}."
    if member.missed_judging and member.own:  # otherwise it is given as why there is no own gain
        yield f"Your site was missing as a judge in round one, because it {member.missed_judging}."
    value = member.value or 0
    if Basis.of(report).in_points:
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
    yield share_basis(report)
    yield remedy(report)


def _money(member: Member, report: Report, settlement: Settlement | None) -> Iterator[str]:
    if settlement is None:
        is_due = not any(grave_warnings(report))
        yield "The pool has not been settled yet." if is_due else "No money has been divided."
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
    if member.prospects is None:
        return
    [group] = [group for group in report.groups if group.label == member.group]
    if len(group.members) == 1:
        yield f"{group_title(group.label)}, alone."
    else:
        yield f"{group_title(group.label)}, of {len(group.members)} members."
    if group.separation:
        yield from why_apart(member, group.separation, report.formation)
    if report.formation.is_kept:
        yield "These are round one's groups, kept because they have trained."
    if report.plan == "one" and len(report.groups) > 1:
        yield "The study trains one model with everyone all the same."
    elif report.plan == "best" and group != report.groups[0]:
        yield "The study trains only the best group's model, so you get none."
    model = report.training.model_of(member) if report.training else None
    if model:
        yield f"Your model goes to your kit's records folder. The coordinator keeps it as {model}."
