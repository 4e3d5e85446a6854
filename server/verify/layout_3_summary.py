"""The figures that a report of layout 3 shows before its appendix. What it lists never changes."""

from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property

from fedtally.server.results.schema import Member, Report
from fedtally.server.results.settlement import Settlement
from fedtally.server.verify.figures import Name
from fedtally.server.verify.layout_1 import Texts, _amounts, _percent, _span
from fedtally.server.verify.layout_3_statement import own_gain, part_of_examples, points

_MAX_ROWS = 13
_ROWS_OF_A_CROWD = 6
_MAX_MODELS = 3
_MAX_EXPLAINED = 4
_FAULTS = (
    "overlap",
    "label-noise",
    "swapped-classes",
    "other-unit",
    "duplicate",
    "repeats",
    "inconsistent",
    "shift",
)


@dataclass(frozen=True)
class Summary:
    """The first screen, and the section on each question."""

    report: Report
    settlement: Settlement | None
    score: Callable[[float | None], str]
    is_by_score: bool
    is_by_name: bool = False
    """Whether the members are in the order of their names, as they are under a grave warning."""

    def required(self) -> Texts:
        """Yield the figures of the charts and the findings, in order."""
        yield from self._shares()
        if len(self.report.ranked) > 1:
            yield from self._gains()
        yield from self._why()
        yield from self._faults()
        yield from self._models()
        if len(self.report.ranked) > 1:
            yield from self._places()

    def optional(self) -> Texts:
        """Yield the figures of the sentences that only some reports have."""
        ranked = self.report.ranked
        yield _percent(ranked[0].share)
        widest = max(ranked, key=lambda m: m.interval[1] - m.interval[0] if m.interval else 0)
        yield _span(widest)
        doubts = [abs(end - (m.share or 0)) for m in ranked for end in m.interval or ()]
        yield _percent(max(doubts, default=None))

    @cached_property
    def _everyone(self) -> list[Member]:
        ranked = self.report.ranked
        scored = sorted(ranked, key=lambda member: member.name) if self.is_by_name else ranked
        return [*scored, *self.report.unscored]

    @property
    def _rows(self) -> list[Member]:
        is_crowd = len(self._everyone) > _MAX_ROWS
        return self._everyone[:_ROWS_OF_A_CROWD] if is_crowd else self._everyone

    @property
    def _scored_rows(self) -> list[Member]:
        return [member for member in self._rows if member.status == "scored"]

    def _shares(self) -> Texts:
        for member in self._rows:
            yield from (Name(member.name), _percent(member.share), _span(member))
            yield self._money([member])
        if rest := self._everyone[len(self._rows) :]:
            yield f"{len(rest):,} {_percent(sum(m.share or 0 for m in rest))} {self._money(rest)}"
        yield _percent(1 / len(self.report.ranked))
        if self.settlement:
            yield _amounts(self.settlement.pool)

    def _money(self, members: list[Member]) -> str:
        if self.settlement is None:
            return ""
        accounts = [self.settlement.of(member.name) for member in members]
        keys = ("payout", "cost", "net") if self.settlement.cost else ("payout",)
        return _amounts(*(sum((getattr(a, key) for a in accounts), Decimal(0)) for key in keys))

    def _gains(self) -> Texts:
        own = {member.name: member.own for member in self._scored_rows if member.own}
        for name, results in own.items():
            yield from (Name(name), own_gain(results.gain_with_everyone))
        for member in [] if own else self._scored_rows:
            alone, together = _alone_and_together(member)
            if alone is not None and together is not None:
                yield from (Name(member.name), self.score(alone), points(together - alone))

    def _why(self) -> Texts:
        for member in self._scored_rows:
            if why := member.why:
                yield Name(member.name)
                yield f"{part_of_examples(member, self.report)} {_percent(member.share)}"
                if why.added is not None:
                    yield self.score(_alone_and_together(member)[0])
                    yield points(why.added) if why.is_clear else ""

    def _faults(self) -> Texts:
        found = {
            member.name: [f.message for kind in _FAULTS for f in member.findings if f.kind == kind]
            for member in reversed(self.report.ranked)
        }
        for name in [name for name, messages in found.items() if messages][:_MAX_EXPLAINED]:
            yield from (Name(name), *found[name])

    def _models(self) -> Texts:
        report = self.report
        if self.is_by_score:
            yield self.score(report.scoring.chance_score)
        pairs = [_alone_and_together(member) for member in report.ranked]
        yield self.score(max((alone for alone, _ in pairs if alone is not None), default=None))
        yield self.score(pairs[0][1])
        if report.training:
            yield from (self.score(r.score) for r in report.training.last_round[:_MAX_MODELS])

    def _places(self) -> Texts:
        ranked = self.report.ranked
        for member in self._scored_rows:
            apart = [] if self.is_by_name else [m for m in ranked if not m.is_tied_with(member)]
            above = sum((m.interval or ()) > (member.interval or ()) for m in apart)
            places = {1 + above, len(ranked) - (len(apart) - above)}
            yield from (Name(member.name), *map(str, sorted(places)))


def _alone_and_together(member: Member) -> tuple[float | None, float | None]:
    prospects = member.prospects
    return (prospects.alone.score, prospects.with_everyone.score) if prospects else (None, None)
