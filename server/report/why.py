"""Words why each member has its share: what it adds to the others, where, and the reason."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Final, NamedTuple

from fedtally.common.util.wording import counted, listing
from fedtally.server.report.basis import Basis
from fedtally.server.report.gains import points
from fedtally.server.report.scores import ScoreWords
from fedtally.server.report.task_words import TaskWords
from fedtally.server.results.schema import Member, Report
from fedtally.server.results.why import Reason, Why

_MAX_PLACES: Final = 3
_MAX_NAMED: Final = 3
_MAX_REASONS: Final = 5


class ReasonWords(NamedTuple):
    """One reason's sentences. Each may have `{targets}`."""

    in_report: str
    """It fits one member or several."""
    to_member: str
    advice: str = ""
    """What would raise the share, if no finding says so."""


_RARER_DATA: Final = "Add examples of a kind that the others lack. More of the same adds little."
_SAME_MEANING: Final = (
    "Check that your inputs and {targets} mean what the study's do. If so, have data like yours "
    "added to the data that judges."
)
REASONS: Final[dict[Reason, ReasonWords]] = {
    "wrong-labels": ReasonWords("Many {targets} look wrong.", "Many of your {targets} look wrong."),
    "faulty-model": ReasonWords(
        "The model that was sent had learned nothing.", "The model that you sent learned nothing."
    ),
    "missing-classes": ReasonWords(
        "The data lacks classes.", "You lack more of the classes than most other members do."
    ),
    "differs": ReasonWords(
        "The data differs, and seems not to carry over.",
        "Your data differs from the data that judges, and seems not to carry over.",
        _SAME_MEANING,
    ),
    "repeats": ReasonWords(
        "Repeated records teach nothing new.", "Your repeated records teach nothing new."
    ),
    "owner": ReasonWords(
        "An owner is valued as one, and its members divide that.",
        "You divide one share with your owner's other members.",
    ),
    "conflicts": ReasonWords(
        "The others do better without this data.",
        "The others do better without your data.",
        _SAME_MEANING,
    ),
    "weak-alone": ReasonWords(
        "Alone, this data teaches much less than others' does.",
        "Alone, your data teaches the model much less than other members' does.",
        _SAME_MEANING,
    ),
    "less-is-enough": ReasonWords(
        "A much smaller member alone nearly matches everyone, so more examples add little.",
        "A much smaller member alone nearly matches everyone, so more examples add little.",
        _RARER_DATA,
    ),
    "more-adds-less": ReasonWords(
        "Each further example adds less than the last.",
        "Each further example adds less than the last, so smaller members earn more for each.",
        _RARER_DATA,
    ),
    "covered": ReasonWords(
        "The others do nearly as well without this data.",
        "The others do nearly as well without your data.",
        _RARER_DATA,
    ),
    "overlap": ReasonWords(
        "Examples that judge the models were trained on.",
        "You trained on examples that judge the models.",
    ),
    "rare-classes": ReasonWords(
        "The data has classes that the others lack.", "You have classes that the others lack."
    ),
    "others-earn-little": ReasonWords(
        "Others earn little, which leaves more.",
        "Some other data earns little, which leaves more for the rest.",
    ),
    "enough-alone": ReasonWords(
        "Alone, this data does nearly as well as everyone's, so size matters little.",
        "Alone, your data does nearly as well as everyone's, so size matters little.",
    ),
    "strong-alone": ReasonWords(
        "Alone, this data teaches much more than most.",
        "Alone, your data teaches the model much more than most members' does.",
    ),
    "first-examples": ReasonWords(
        "The first examples teach the most.",
        "The first examples teach the most, so you earn more for each than larger members do.",
    ),
    "complements": ReasonWords(
        "The data adds what all the others lack.", "Your data adds what all the others lack."
    ),
    "method": ReasonWords(
        "This method barely counts size.", "This study's method barely counts size."
    ),
    "chance": ReasonWords("That can be chance.", "That can be chance."),
    "unknown": ReasonWords(
        "The evidence shows no one reason.", "The evidence shows no one reason for that."
    ),
}
# These rest on a finding, and so they hold even where a warning voids the shares.
_FAULTS: Final = ("wrong-labels", "faulty-model", "overlap")


@dataclass(frozen=True)
class WhyWords:
    """The words for one report's `Why`s."""

    report: Report
    is_unfit: bool
    """Whether there is a grave warning, under which no member's data is praised."""

    @property
    def lead(self) -> str:
        """The sentence that opens the report's section."""
        if self.is_unfit:
            return "Under the warning above, these figures don't show whose data is worth more."
        if not self.report.ranked[0].share:
            return "Nobody has a share, whatever its size."
        if not any(member.why and member.why.for_size for member in self.report.ranked):
            return "Every share is close to the member's part of the examples."
        if not Basis.of(self.report).by_score:
            return "These shares go neither by size nor by the scores that are forecast here."
        return "A share pays for what data teaches the model, and not for its size."

    def part(self, member: Member) -> float:
        """Return a member's fraction of all the examples."""
        return (member.examples or 0) / sum(each.examples or 0 for each in self.report.ranked)

    def reason(self, member: Member) -> ReasonWords | None:
        """Return the words for why a share is far from that, unless a warning voids the reason."""
        reason = member.why.reason if member.why else None
        if reason is None or (self.is_unfit and reason not in _FAULTS):
            return None
        targets = TaskWords.of(self.report.settings).targets
        return ReasonWords(*(words.format(targets=targets) for words in REASONS[reason]))

    @property
    def reasons(self) -> list[tuple[str, str]]:
        """A heading and a sentence for the first few reasons: low shares, by the largest gap."""
        alike: dict[tuple[str | None, str], list[Member]] = {}
        for member in sorted(self.report.ranked, key=self._low_and_widest_first):
            if member.why and (words := self.reason(member)):
                alike.setdefault((member.why.for_size, words.in_report), []).append(member)
        return [
            (f"{_names(members)}: {how} for {_its(members)} size.", sentence)
            for (how, sentence), members in alike.items()
        ][:_MAX_REASONS]

    def places(self, members: Sequence[Member]) -> list[str]:
        """Return sentences on where the first few of these members clearly help or harm."""
        if self.is_unfit:
            return []
        clauses = {m.name: _where(m.why, with_figures=False) for m in members if m.why}
        return [f"{name} {where}." for name, where in clauses.items() if where][:_MAX_NAMED]

    def in_full(self, member: Member) -> str:
        """Return all that the appendix says of one member beside its figures."""
        assert member.why
        sentences = []
        if words := self.reason(member):
            sentences += [f"{str(member.why.for_size).capitalize()} for its size.", words.in_report]
            sentences += self._doubt(member)
        if where := _where(member.why, with_figures=True):
            sentences.append(f"It {where}.")
        return " ".join(sentences)

    def reason_to(self, member: Member) -> Iterator[str]:
        """Yield the sentences that tell a member how its share compares with its size, and why."""
        if member.why and (words := self.reason(member)):
            yield f"Your share is {member.why.for_size} for your size."
            yield words.to_member
            yield from self._doubt(member)

    def addition_to(self, member: Member) -> Iterator[str]:
        """Yield the sentences that tell a member what it does alone, and adds to the others."""
        why, prospects = member.why, member.prospects
        if prospects is None or prospects.alone.score is None:
            return
        scores = ScoreWords.of(self.report.settings)
        basis = Basis.of(self.report)
        alone = scores.named(prospects.alone.score)
        yield f"On {basis.pooled}, your data alone {basis.reaches} {alone}."
        # Between two members, these figures would be the other's own.
        if why is None or why.added is None or len(self.report.ranked) == 2:
            return
        doubt = "" if why.is_clear else ", which can be chance"
        yield (
            f"With you everyone scores {scores.show(prospects.with_everyone.score)}, and without "
            f"you {scores.show(why.score_without)}: you add {points(why.added)} points to the "
            f"others{doubt}."
        )
        clauses = list(_clauses(why.classes, "with", with_figures=True))
        for verb, changes in _by_direction(why.sites).items():
            clauses.append(f"{verb} at {counted(len(changes), 'other site')}")
        if clauses and not self.is_unfit:
            yield f"Your data clearly {listing(clauses)}."

    def _low_and_widest_first(self, member: Member) -> tuple[bool, float]:
        gap = (member.share or 0) - self.part(member)
        return gap > 0, -abs(gap)

    def _doubt(self, member: Member) -> Iterator[str]:
        """Yield a caution if a share's range holds its part, and no other sentence says so."""
        assert member.why
        if member.interval and member.why.reason not in ("chance", *_FAULTS):
            low, high = member.interval
            if low <= self.part(member) <= high:
                yield "The gap can be chance."


def _names(members: Sequence[Member]) -> str:
    return listing([member.name for member in members], most=_MAX_NAMED)


def _its(members: Sequence[Member]) -> str:
    return "its" if len(members) == 1 else "their"


def _where(why: Why, with_figures: bool) -> str:
    """Return a clause, to follow a member's name, on where it helps or harms. It may be empty."""
    return listing(
        [*_clauses(why.classes, "with", with_figures), *_clauses(why.sites, "at", with_figures)]
    )


def _clauses(changes: dict[str, float], preposition: str, with_figures: bool) -> Iterator[str]:
    """Yield a clause for the largest changes for the better, and one for those for the worse."""
    for verb, alike in _by_direction(changes).items():
        places = [
            (f"\u201c{name}\u201d" if preposition == "with" else name)
            + (f" ({points(change)})" if with_figures else "")
            for name, change in alike.items()
        ]
        if rest := places[_MAX_PLACES:]:
            places[_MAX_PLACES:] = [f"{len(rest)} more"]
        yield f"{verb} {preposition} {listing(places)}"


def _by_direction(changes: dict[str, float]) -> dict[str, dict[str, float]]:
    by_verb = {
        "helps": {name: change for name, change in changes.items() if change > 0},
        "does harm": {name: change for name, change in changes.items() if change < 0},
    }
    return {verb: alike for verb, alike in by_verb.items() if alike}
