"""The figures that a statement of layout 3 shows, in order. What it lists never changes."""

from collections.abc import Callable

from fedtally.server.results.gains import OwnGain
from fedtally.server.results.joining import Joining
from fedtally.server.results.schema import Member, Report
from fedtally.server.results.separation import Gain
from fedtally.server.results.settlement import Settlement
from fedtally.server.verify.figures import Name
from fedtally.server.verify.layout_1 import (
    Texts,
    _account,
    _amounts,
    _changes,
    _percent,
    _rank,
    _span,
)


def statement(
    member: Member,
    report: Report,
    settlement: Settlement | None,
    score: Callable[[float | None], str],
    is_in_points: bool,
) -> Texts:
    """Yield the figures of one member's statement. `score` prints a score."""
    yield Name(member.name)
    group = next((group for group in report.groups if group.label == member.group), None)
    has_others = len(report.ranked) > 1
    has_smaller_group = group is not None and 1 < len(group.members) < len(report.ranked)
    gains = []
    if member.own and has_others:
        gains.append(member.own.gain_with_everyone)
        if has_smaller_group:
            gains.append(member.own.gain_in_group)
    yield from map(own_gain, gains)
    if member.status == "scored":
        yield f"{_percent(member.share)} {_span(member)} {member.examples:,}"
        yield _percent(member.recused_share)
        if is_in_points:
            yield f"{abs(100 * (member.value or 0)):.2f}"
        if report.retraining and not report.retraining.complete:
            yield f"{len(report.retraining.retrained):,}"
    if settlement:
        yield from _account(member, report, settlement)
    if joining := Joining.of(member, report, settlement):
        yield from _joining(joining)

    if group:
        yield _rank(group.label)
        if len(group.members) > 1:
            yield str(len(group.members))
        if separation := group.separation:
            for side in (separation.ours, separation.theirs):
                if len(set(side.members) - {member.name}) != 1:
                    yield separated(side)
    options = [("in_group", has_smaller_group), ("with_everyone", has_others)]
    yield from _options(member, [option for option, is_shown in options if is_shown], score)
    yield from findings_and_notes(member)
    yield from (report.study_hash, report.evidence_hash)
    yield from (f"{answer} {sha256}" for answer, sha256 in (member.sent or {}).items())
    yield from _changes(report)


def findings_and_notes(member: Member) -> Texts:
    """Yield what is said of a member's data, on either page."""
    yield from (each.message for each in (*member.findings, *member.notes))
    yield could_miss(member)


def could_miss(member: Member) -> str:
    """Print the fraction of wrong labels that could have passed, if they did and it is known."""
    fraction = member.labels.could_miss if member.labels else None
    if fraction in (None, 1) or any(finding.is_about_labels for finding in member.findings):
        return ""
    return f"{fraction:.0%}"


def points(difference: float) -> str:
    """Print a difference of two scores."""
    return f"{100 * difference:+z,.2f}"


def own_gain(gain: OwnGain) -> str:
    """Print a gain on a member's holdout, and its interval."""
    return " ".join(map(points, (gain.gain, *gain.interval)))


def separated(side: Gain) -> str:
    """Print what a group gains by training apart, and two standard errors."""
    return f"{points(side.gain)} {200 * side.error:,.2f}"


def price_of_a_point(joining: Joining) -> str:
    """Print the study's price, if it has one."""
    return "" if joining.price is None else _amounts(joining.price.normalize())


def _joining(joining: Joining) -> Texts:
    gain = f"{joining.points:+,f}"
    ends = joining.interval or ()
    if joining.price is not None:
        yield f"{price_of_a_point(joining)} {gain}"
        yield _amounts(*map(joining.worth, (joining.points, *ends)))
        if joining.cost is not None:
            yield _amounts(joining.cost, joining.surplus(joining.points))
    elif joining.cost:
        if (price := joining.break_even(joining.points)) is not None:
            yield _amounts(price)
        yield f"{gain} {_amounts(joining.cost)}"
        prices = map(joining.break_even, reversed(ends))
        yield _amounts(*(price for price in prices if price is not None))
    elif joining.cost is not None:
        yield gain


def _options(member: Member, joined: list[str], score: Callable[[float | None], str]) -> Texts:
    """Yield the table of ways to train: alone, and then those that `joined` names."""
    if own := member.own:
        yield score(own.alone.score)
        for option in joined:
            yield f"{score(getattr(own, option).score)} {own_gain(getattr(own, f'gain_{option}'))}"
        if own.personal:
            yield f"{score(own.personal.score)} {own_gain(own.personal.over_alone)}"
    elif member.prospects and (alone := member.prospects.alone.score) is not None:
        yield score(alone)
        for option in joined:
            together = getattr(member.prospects, option).score
            yield f"{score(together)} {points(together - alone)}"
