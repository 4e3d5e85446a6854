"""The report's answers in plain words, for a reader who knows neither paper."""

from collections.abc import Iterator
from dataclasses import dataclass

from fedtally.server.report.model import Report
from fedtally.server.report.wording import counted, group_title, listing, percent

# A share below this part of an even split is worth pointing out.
_SMALL_SHARE = 0.25
# Sizes further apart than this are where SPACE is known to misjudge.
_UNEVEN_SIZES = 2
# A member's own model is weak when it is this far below the best member's in accuracy.
_WEAK_TEACHER = 0.05
# With fewer classes, scores spread more widely than the logistic's steepness was chosen for.
_FEW_CLASSES = 5


@dataclass(frozen=True)
class Answer:
    question: str
    text: str


def verdict(report: Report) -> list[Answer]:
    questions = {
        "Who contributes most?": _leaders(report),
        "Whose data needs a look?": _doubts(report),
        "Who should train together?": _groups(report),
        "Who was not scored?": _unscored(report),
        "How sure is this?": _caveats(report),
        "How did training go?": _training(report),
    }
    answers = [Answer(question, " ".join(sentences)) for question, sentences in questions.items()]
    return [answer for answer in answers if answer.text]


def _leaders(report: Report) -> Iterator[str]:
    best, *others = report.ranked
    if not any(any(member.class_counts or ()) for member in report.ranked):
        yield "Every class was too small to disclose at every member, so nobody has a share."
    elif not best.share:
        yield "No member's data scored better than chance, so nobody has a share."
    elif not others:
        yield f"{best.name} is the only member scored, so it has the whole share."
    else:
        tied = [m.name for m in report.ranked if percent(m.share) == percent(best.share)]
        each = " each" if len(tied) > 1 else ""
        yield f"{listing(tied)}, with a share of {percent(best.share)}{each}."
        yield f"An even split would give every member {percent(1 / len(report.ranked))}."


def _doubts(report: Report) -> Iterator[str]:
    members = report.ranked
    best_alone = max(member.teacher_accuracy or 0 for member in members)
    negative = [member for member in members if (member.value or 0) < 0]
    # A negative value by itself can be chance, so a member is suspected only on a second sign.
    suspect = [m for m in negative if (m.teacher_accuracy or 0) < best_alone - _WEAK_TEACHER]
    small = [m for m in members if (m.share or 0) < _SMALL_SHARE / len(members)]
    partial = [member.name for member in members if member.findings]
    if suspect:
        yield (
            f"Data from {listing([m.name for m in suspect])} lowers the score of the others on "
            "average, earns no share, and trains a weaker model by itself. Wrong labels can do "
            "that, and so can too few examples."
        )
    if unexplained := [member.name for member in negative if member not in suspect]:
        yield (
            f"Data from {listing(unexplained)} lowers the score and earns no share. That can be "
            "chance or a fault: the score alone can't tell."
        )
    if slight := [f"{m.name} ({percent(m.share)})" for m in small if m not in negative]:
        yield f"Little is added by {listing(slight)}."
    if partial:
        yield f"Some classes are missing, or too small to disclose, at {listing(partial)}."
    if not (small or partial):
        yield "Nobody's stands out: every scored member adds something and holds every class."


def _groups(report: Report) -> Iterator[str]:
    teams = [group.members for group in report.groups if len(group.members) > 1]
    alone = [group.members[0] for group in report.groups if len(group.members) == 1]
    if len(report.ranked) == 1:
        yield f"{alone[0]} has nobody to train with."
    elif not teams:
        yield "Nobody: no group is worth its cost, so each member should train alone."
    elif len(report.groups) == 1:
        yield f"All {len(report.ranked)} scored members, as one group."
    else:
        for team in teams[:3]:
            yield f"{listing(team)} should train together."
        if teams[3:]:
            yield f"The report lists {counted(len(teams[3:]), 'more group')}."
        if alone:
            yield f"No group takes in {listing(alone)}."


def _unscored(report: Report) -> Iterator[str]:
    for member in report.unscored[:3]:
        yield f"{member.name} is {member.status}: it {member.reason}."
    if more := report.unscored[3:]:
        yield f"Nor could {listing([member.name for member in more])} be scored."
    if report.unscored:
        yield "That says nothing about what their data is worth. The shares are among the rest."


def _caveats(report: Report) -> Iterator[str]:
    scoring = report.scoring
    sizes = [member.examples or 1 for member in report.ranked]
    yield (
        "Shares estimate how well each member's data matches the validation set. They come with "
        "no error margin, so don't read much into a small gap."
    )
    if max(sizes) > _UNEVEN_SIZES * min(sizes):
        yield (
            f"Take care: members hold from {min(sizes):,} to {max(sizes):,} examples, and this "
            "method barely rewards having more."
        )
    if len(report.classes) < _FEW_CLASSES and scoring.utility == "logistic":
        yield (
            f"Take care: with only {len(report.classes)} classes, this method blows chance "
            "differences up, and a sound member can get no share. Compare a run with "
            "valuation.utility=linear."
        )
    guessing = max(report.validation_counts) / sum(report.validation_counts)
    if scoring.extractor_accuracy <= guessing + 0.1 * (1 - guessing):
        yield (
            f"Don't rely on these shares: the model behind them is right "
            f"{percent(scoring.extractor_accuracy)} of the time, which is little or no better than "
            "guessing. Check the model, the learning rate and the validation set."
        )
    if not scoring.converged:
        yield "Sampling stopped before it reached the precision that the study asks for."
    if scoring.pruned:
        yield "Weak coalitions were skipped to save time, which biases the shares."


def _training(report: Report) -> Iterator[str]:
    if (training := report.training) is None:
        return
    first, *others = training.last_round
    whose = (
        "the model" if training.groups == "one" else f"{group_title(first.group).lower()}'s model"
    )
    yield (
        f"After {counted(first.round, 'round')}, {whose} is right on {percent(first.accuracy)} of "
        f"the {training.measured_on} set."
    )
    if training.groups == "one" and training.weights == "size":
        yield "All scored members trained it, weighted by size and not by these shares."
    if others:
        reached = [f"{group_title(r.group).lower()} {percent(r.accuracy)}" for r in others]
        yield f"For comparison: {listing(reached)}."
    if missed := sorted({name for result in training.history for name in result.missed}):
        yield f"{listing(missed)} missed at least one round."
