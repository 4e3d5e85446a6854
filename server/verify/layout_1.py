"""The figures that pages of layout 1 show, in order and as they print them, without their words.

Stored pages are checked by this file, so it shares no code with the templates, and what it lists
never changes. Pages that show other figures are a new layout: a subclass in a file of its own.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal

from fedtally.server.results.schema import Member, Report
from fedtally.server.results.settlement import Settlement
from fedtally.server.results.title import UNTITLED, Title
from fedtally.server.verify.figures import Name, PageFigures, small_counts

Texts = Iterator[str]


@dataclass(frozen=True)
class Layout1:
    """The figures of one report's pages. Every score in this layout is an accuracy."""

    report: Report
    title: Title = UNTITLED
    """Which only later layouts show."""

    def figures_by_page(self, settlement: Settlement | None) -> dict[str, PageFigures]:
        """Return the figures of report.html and of each statement, by the page's path."""
        report = self.report
        names = frozenset(member.name for member in report.members)
        labels = list(self._labels())
        required = [
            *self._summary(),
            *self._shares(),
            *self._settlement(settlement),
            *self._findings(),
            *self._class_counts(),
            *self._groups(),
            *_costs(report),
            *self._training(),
            *self._rules_and_guide(),
        ]
        optional = [*labels, *names, *self._optional_summary()]
        pages = {"report.html": PageFigures(required, optional, names, has_pictures=True)}
        weakest_classes = [f"{accuracy:.0%}" for accuracy in report.scoring.class_accuracy or ()]
        for member in report.members:
            pages[member.statement] = PageFigures(
                required=list(self._statement(member, settlement)),
                optional=[*labels, *weakest_classes, member.name, *self._grave_warnings(member)],
                names=frozenset([member.name]),
            )
        return pages

    def _grave_warnings(self, reader: Member | None) -> Texts:
        """Yield the figures of the warnings that a statement repeats. This layout repeats none."""
        yield from ()

    def _labels(self) -> Texts:
        """Yield the user's own texts, which may have digits, and the counts that shorten lists."""
        report = self.report
        yield from small_counts(report)
        yield from report.classes
        yield report.settings.settlement.currency
        yield from (member.reason or "" for member in report.unscored)
        changes = list(_changes(report))
        yield from changes
        yield from map(str, range(len(changes)))
        if report.training:
            yield from report.training.models.values()

    def _header(self) -> Texts:
        report = self.report
        yield f"{len(report.members):,} {len(report.classes)} {sum(report.validation_counts):,}"

    def _summary(self) -> Texts:
        report = self.report
        yield from self._header()
        best, *others = report.ranked
        if best.share and others:
            yield from (_percent(best.share), _span(best), _percent(1 / len(report.ranked)))
        if report.training:
            first = report.training.last_round[0]
            yield f"{first.round:,} {self._score(first.score)}"

    def _optional_summary(self) -> Texts:
        """Yield the figures of the summary's sentences that only some runs have."""
        report = self.report
        scoring = report.scoring
        members = report.ranked
        yield f"{scoring.narrowing or 0:.0%}"
        yield from self._warnings()
        yield _percent(max(abs((m.space_share or 0) - (m.forecast_share or 0)) for m in members))
        yield self._score(report.groups[0].forecast_score)
        for member in members:
            yield from map(_percent, (member.space_share, member.forecast_share))
            yield f"{member.examples:,}"
        if prospects := members[0].prospects:
            yield self._score(prospects.with_everyone.score)
        if report.training:
            yield from (self._score(result.score) for result in report.training.last_round)
            # In a user's own Flower app, these can be nodes that joined after round one.
            missed = {name for result in report.training.history for name in result.missed}
            yield from (*missed, *map(str, range(len(missed))))

    def _warnings(self) -> Texts:
        """Yield the figures of the warning that the model has learned little."""
        scoring = self.report.scoring
        counts = self.report.judging_counts
        alone = (member.score_alone or 0 for member in self.report.ranked)
        yield from map(_percent, (scoring.extractor_accuracy, max(counts) / sum(counts)))
        yield _percent(max(scoring.score_together, *alone))

    def _shares(self) -> Texts:
        report = self.report
        for member in report.ranked:
            yield from (Name(member.name), _percent(member.share), _span(member))
            yield from self._other_shares(member)
            for value in (member.value, member.value_error):
                if value is not None:
                    yield f"{100 * value:.2f}" if self._is_in_points else f"{value:.4f}"
            yield f"{member.examples:,} {self._score(member.teacher_score)} {_rank(member.group)}"
        yield from (Name(member.name) for member in report.unscored)

    def _other_shares(self, member: Member) -> Texts:
        if member.forecast_share is not None:
            yield _percent(member.space_share if self._is_by_score else member.forecast_share)

    def _settlement(self, settlement: Settlement | None) -> Texts:
        return _money(self.report, settlement)

    def _class_counts(self) -> Texts:
        report = self.report
        for start in range(0, len(report.classes), 10):
            yield from (
                f"{count:,}" for count in report.validation_counts[start : start + 10] if count
            )
            for member in report.ranked:
                yield Name(member.name)
                counts = (member.class_counts or ())[start : start + 10]
                yield from (f"{count:,}" for count in counts if count)

    def _group_table(self) -> Texts:
        for group in self.report.groups:
            yield _rank(group.label)
            yield from map(Name, group.members)
            yield f"{group.examples:,} {self._score(group.forecast_score)}"
            yield _units(group.benefit, group.cost)

    def _groups(self) -> Texts:
        report = self.report
        formation = report.formation
        optimum = report.formation.optimum
        yield from self._group_table()
        if formation.benefit == "forecast":
            yield f"{report.settings.groups.point_value:g}"
        if formation.score_error is not None:
            yield f"{100 * formation.score_error:.1f}"
        for member in report.ranked:
            yield from self._gains(member)
        yield _units(*(move.gain for move in formation.moves))

        gap = optimum.total - formation.total
        if gap > 0:
            yield _units(gap)
            if formation.total > 0:
                yield f"{gap / optimum.total:.1%}"
        if not optimum.proved:
            yield _units(optimum.bound)
        yield f"{len(optimum.groups)} {_units(optimum.total)}"
        yield f"{len(report.groups)} {_units(formation.total)}"
        yield f"1 {_units(formation.total_together)}"
        yield f"{len(report.ranked)} {_units(formation.total_alone)}"

    def _gains(self, member: Member) -> Texts:
        if (prospects := member.prospects) is None:
            return
        yield Name(member.name)
        for each in (prospects.alone, prospects.in_group, prospects.with_everyone):
            yield _units(each.benefit) if each.score is None else self._score(each.score)
        for each in (prospects.in_group, prospects.with_everyone):
            if gain := each.net - prospects.alone.net:
                yield f"{gain:+z,.2f}"

    def _training(self) -> Texts:
        report = self.report
        if (training := report.training) is None:
            return
        yield from (self._score(result.score) for result in training.last_round)
        if (training.weights, training.selection, training.groups) == ("fitted", "all", "one"):
            for name, weight in training.history[0].weights.items():
                yield from (Name(name), _percent(weight))

    def _rules_and_guide(self) -> Texts:
        report = self.report
        terms = report.settings.settlement
        scoring = report.scoring
        if terms.base_fee:
            yield f"{terms.base_fee:,.{terms.decimals}f}"
        yield from _changes(report)
        yield from (report.study_hash, report.evidence_hash)
        if scoring.forecast_rounds:
            yield f"{scoring.forecast_rounds:,}"
        if self._is_by_score:
            yield from map(self._score, (scoring.chance_score, scoring.score_together))
        yield from self._extractor_accuracy()
        if not self._is_by_score:
            yield f"{scoring.chance_score:.3f} {scoring.score_together:.3f}"
        if scoring.sampled:
            yield f"{scoring.sampled:,}"
        yield f"{report.fedtally_version} {report.seed} {report.device}"

    def _findings(self) -> Texts:
        for member in sorted(self.report.ranked, key=lambda member: not member.has_notes):
            yield Name(member.name)
            yield from self._data_of(member)

    def _data_of(self, member: Member) -> Texts:
        if member.labels:
            yield f"{member.labels.wrong:.0%} {min(2 * member.labels.error, 1):.0%}"
        yield from (finding.message for finding in member.findings)

    def _extractor_accuracy(self) -> Texts:
        if self.report.validation_labelled:
            yield _percent(self.report.scoring.extractor_accuracy)

    def _statement(self, member: Member, settlement: Settlement | None) -> Texts:
        report = self.report
        yield Name(member.name)
        if member.status == "scored":
            yield f"{_percent(member.share)} {_span(member)} {member.examples:,}"
            if self._is_in_points:
                yield f"{abs(100 * (member.value or 0)):.2f}"
        if settlement:
            yield from _account(member, report, settlement)
        if prospects := member.prospects:
            yield _rank(member.group)
            [size] = [len(group.members) for group in report.groups if group.label == member.group]
            if size > 1:
                yield str(size)
            yield from (finding.message for finding in member.findings)
            for each in (prospects.alone, prospects.in_group, prospects.with_everyone):
                yield f"{self._score(each.score)} {_units(each.benefit, each.cost, each.net)}"
        yield from (report.study_hash, report.evidence_hash)
        yield from (f"{answer} {sha256}" for answer, sha256 in (member.sent or {}).items())
        yield from _changes(report)

    def _score(self, score: float | None) -> str:
        return _percent(score)

    @property
    def _is_by_score(self) -> bool:
        return self.report.method == "forecast"

    @property
    def _is_in_points(self) -> bool:
        return self._is_by_score and self.report.scoring.utility == "linear"


def _account(member: Member, report: Report, settlement: Settlement) -> Texts:
    account = settlement.of(member.name)
    yield _amounts(account.payout, account.cost, account.net)
    if account.fee:
        yield _amounts(account.fee)
    if member.status == "scored":
        if report.ranked[0].share:
            yield f"{member.share:.4%}"
        yield _amounts(settlement.by_shares)
    if account.cost:
        yield f"{account.cost_part:.4%} {_amounts(settlement.cost)}"


def _money(report: Report, settlement: Settlement | None) -> Texts:
    if settlement is None:
        return
    pool = settlement.pool
    cost = settlement.cost
    yield _amounts(pool)
    if settlement.by_shares != pool:
        yield _amounts(pool - settlement.by_shares)
    if cost:
        yield _amounts(cost)
    for member in (*report.ranked, *report.unscored):
        account = settlement.of(member.name)
        yield from (Name(member.name), _percent(member.share))
        yield _amounts(account.payout, account.cost, account.net)
    yield _amounts(pool, cost, pool - cost)


def _costs(report: Report) -> Texts:
    prospects = {member.name: member.prospects for member in report.ranked if member.prospects}
    rows = [(name, each.with_everyone) for name, each in prospects.items()]
    for group in report.groups:
        if 1 < len(group.members) < len(prospects):
            rows += [(n, each.in_group) for n, each in prospects.items() if n in group.members]
    for name, prospect in rows:
        yield Name(name)
        fractions = prospect.cost_parts
        yield from map(_percent, (fractions["size"], fractions["accuracy"], fractions["shapley"]))


def _changes(report: Report) -> Texts:
    yield from map(str, report.changes)
    if report.training:
        yield from map(str, report.training.changes)


def _percent(fraction: float | None) -> str:
    if fraction is None:
        return ""
    return "<0.1%" if 0 < fraction < 0.0005 else f"{fraction:.1%}"


def _span(member: Member) -> str:
    if member.interval is None:
        return ""
    low, high = member.interval
    return f"{100 * low:.1f} {high:.1%}"


def _rank(group: str | None) -> str:
    return str(group).removeprefix("group-")


def _units(*values: float) -> str:
    return " ".join(f"{value:z,.2f}" for value in values)


def _amounts(*amounts: Decimal) -> str:
    return " ".join(f"{amount:,f}" for amount in amounts)
