"""Words what members gain on their own holdouts, and why a group trains apart."""

from collections.abc import Iterator
from typing import Final

from fedtally.common.util.wording import group_title, listing, number
from fedtally.server.report.basis import Basis
from fedtally.server.report.scores import ScoreWords
from fedtally.server.results.gains import OwnGain, OwnScore, Personal
from fedtally.server.results.schema import Formation, Member, Report
from fedtally.server.results.separation import Gain, JudgedBy, Separation

SIGNS: Final = {1: "a clear gain", 0: "no clear difference", -1: "a clear loss"}
JUDGED_BY: Final[dict[JudgedBy, str]] = {
    "own": "own holdouts",
    "pooled": "pooled data",
    "both": "own holdouts or pooled data",
}


def points(difference: float) -> str:
    """Format a difference of two scores in points, with its sign."""
    return f"{100 * difference:+z,.2f}"


def points_span(interval: tuple[float, float]) -> str:
    """Format an interval on such a difference."""
    return f"{points(interval[0])} to {points(interval[1])}"


def with_margin(gain: Gain) -> str:
    """Format a group's gain in points, with two standard errors."""
    return f"{points(gain.gain)} ± {number(200 * gain.error)}"


def how_known(result: OwnGain | OwnScore) -> str:
    """Return whether a score or gain on a member's holdout is measured or forecast."""
    return "measured" if result.is_measured else "forecast"


def has_holdouts(report: Report) -> bool:
    """Tell whether the study has members keep data back to judge by."""
    return report.settings.data.holdout is not None or any(m.own for m in report.ranked)


def why_no_own_gain(member: Member) -> str:
    """Return a clause, to follow "it", on why a member's holdout gives no gain."""
    return member.missed_judging or "has a holdout too small or too uniform to judge by"


def falls_back(member: Member, report: Report) -> bool:
    """Tell whether a member's score with everyone is only the baseline, which it can't go below."""
    own = member.own
    has_floor = report.settings.valuation.baseline != "chance"
    return own is not None and has_floor and own.with_everyone.score <= own.baseline


def beats(personal: Personal) -> str:
    """Return what a personal model is clearly better than."""
    if personal.beats_both:
        return "both the joint model and staying alone"
    if personal.over_joint.sign == 1:
        return "the joint model, but not staying alone"
    if personal.over_alone.sign == 1:
        return "staying alone, but not the joint model"
    return "neither the joint model nor staying alone"


def own_gains(report: Report) -> Iterator[str]:
    """Yield the report's answer on who gains on its own data by training with everyone."""
    if len(report.ranked) == 1:
        return
    if not has_holdouts(report):
        yield (
            f"Not known. Every score here is on {Basis.of(report).pooled}, so none is a member's "
            "own gain. A study with data.holdout has those."
        )
        return
    results = {member.name: member.own for member in report.ranked if member.own}
    if results:
        yield gains_with_everyone(report)
    yield from fallbacks(report)
    if unjudged := [member.name for member in report.ranked if not member.own]:
        yield f"No holdout can tell for {listing(unjudged, most=4)}."
    personal = {name: own.personal for name, own in results.items() if own.personal}
    both = "clearly beats both the joint model and staying alone"
    if winners := [name for name, each in personal.items() if each.beats_both]:
        yield f"A personal model {both} for {listing(winners, most=4)}."
    elif personal:
        yield f"No member's personal model {both}."


def gains_with_everyone(report: Report) -> str:
    """Return a sentence on who clearly gains or loses, among those whose holdouts can tell."""
    gains = {member.name: member.own.gain_with_everyone for member in report.ranked if member.own}
    known = sorted({how_known(gain) for gain in gains.values()})
    outcomes = []
    for sign, words in SIGNS.items():
        names = [name for name, gain in gains.items() if gain.sign == sign]
        if len(names) == len(report.ranked):
            outcomes.append(f"{words} for {'every' if sign else 'any'} member")
        elif names:
            outcomes.append(f"{words} for {listing(names, most=4)}")
    return (
        f"Training with everyone and not alone, as {' or '.join(known)} on each member's "
        f"holdout: {'; '.join(outcomes)}."
    )


def fallbacks(report: Report) -> Iterator[str]:
    """Yield a warning about the members whose score with everyone is only the baseline."""
    if floored := [member.name for member in report.ranked if falls_back(member, report)]:
        yield (
            f"For {listing(floored, most=4)} that counts on falling back on "
            f"{ScoreWords.of(report.settings).baseline}: everyone's model itself may do far worse."
        )


def reason_apart(separation: Separation, formation: Formation) -> str:
    """Return a sentence on what keeps a group from another, beyond the two gains."""
    if not separation.is_clear and formation.is_kept:
        return "By today's evidence, that can be chance."
    if not separation.is_clear:
        return "That can be chance, but the two as one group would split another way."
    if separation.ours.has_wrong_labels or separation.theirs.has_wrong_labels:
        return "One side's data looks wrong, so the other may leave it for any gain."
    if max(separation.ours.gain, separation.theirs.gain) <= 0:
        return "What keeps them apart is the study's cost of a larger group."
    return ""


def why_apart(member: Member, separation: Separation, formation: Formation) -> Iterator[str]:
    """Yield the sentences that tell a member why its group doesn't train with another.

    An average is withheld if it would give away one other member's gain.
    """

    def change(side: Gain) -> str:
        if len(set(side.members) - {member.name}) == 1:
            return "do better" if side.gain > 0 else "do no better"
        return f"gain {with_margin(side)} points"

    ours, theirs = separation.ours, separation.theirs
    who = "you" if len(ours.members) == 1 else "your group's members"
    judged_by = JUDGED_BY[ours.judged_by if ours.judged_by == theirs.judged_by else "both"]
    yield (
        f"By training apart from {group_title(separation.other).lower()}, {who} {change(ours)}, "
        f"and they {change(theirs)}, judged on {judged_by}."
    )
    # Another's findings are not this member's to know.
    reason = reason_apart(separation, formation)
    if reason and (ours.has_wrong_labels or not theirs.has_wrong_labels):
        yield reason
