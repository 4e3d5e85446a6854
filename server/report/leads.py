"""The sentence that leads each question's section, and the figures of its picture."""

from dataclasses import dataclass
from typing import Final

from fedtally.common.util.wording import counted, group_title, listing, percent
from fedtally.server.report.answers import final_score, worse_than_the_baseline
from fedtally.server.report.basis import Basis
from fedtally.server.report.faults import broken_members
from fedtally.server.report.gains import fallbacks, gains_with_everyone, has_holdouts
from fedtally.server.report.scores import MEASURED_ON, ScoreWords
from fedtally.server.report.verdict import Verdict
from fedtally.server.results.schema import Member, Report

_MAX_MODELS: Final = 3


@dataclass(frozen=True)
class Leads:
    """The words and figures that open the sections of one report."""

    report: Report
    verdict: Verdict
    scores: ScoreWords

    @property
    def together(self) -> float | None:
        """Everyone's score on the data that judges, unless the method has no forecast."""
        prospects = self.report.ranked[0].prospects  # any member's has it
        return prospects.with_everyone.score if prospects else None

    @property
    def gains(self) -> str:
        """What each member gains."""
        report = self.report
        if any(member.own for member in report.ranked):
            return " ".join([gains_with_everyone(report), *fallbacks(report)])
        unknown = "A member's gain on its own data is not known"
        why = "no holdout could judge" if has_holdouts(report) else "that takes data.holdout"
        if self.together is None:
            return f"{unknown}: {why}."
        basis = Basis.of(report)
        return (
            f"On {basis.pooled}, everyone together {basis.reaches} "
            f"{self.scores.named(self.together)}. {unknown}: {why}."
        )

    @property
    def data(self) -> str:
        """Whose data needs a look."""
        broken = [member.name for member in broken_members(self.report)]
        if broken and not self.verdict.is_unfit:
            return f"The data of {listing(broken, most=4)} looks broken."
        return " ".join(self.verdict.broken)

    @property
    def groups(self) -> str:
        """Who trains together."""
        report = self.report
        if len(report.ranked) == 1:
            return f"{report.ranked[0].name} has nobody to train with."
        if len(report.groups) == 1:
            return f"All {len(report.ranked)} scored members, as one group."
        advice = f"Members would do best in {counted(len(report.groups), 'group')}"
        if len(report.groups) == len(report.ranked):
            advice = "No group is worth its cost"
        plan = {
            "one": "but the study trains one model with everyone",
            "each": "and each trains its own model",
            "best": "and only the first trains",
        }
        return f"{advice}, {plan[report.plan]}."

    @property
    def model(self) -> str:
        """How good the model is."""
        if training := self.report.training:
            first = training.last_round[0]
            return " ".join(
                [final_score(self.report), *worse_than_the_baseline(first, self.report)]
            )
        if self.together is None:
            return "No model has been trained yet, and this method makes no forecast."
        reaches = Basis.of(self.report).reaches
        return f"Once trained, everyone's model {reaches} {self.scores.named(self.together)}."

    @property
    def model_scores(self) -> dict[str, float]:
        """The scores that say how good the model is, by their titles."""
        report = self.report
        found = {}
        if Basis.of(report).by_score:
            found["Baseline"] = report.scoring.chance_score
        if self.together is not None:
            alone = [m.prospects.alone.score for m in report.ranked if m.prospects]
            found["Best member alone"] = max(score for score in alone if score is not None)
            adjective = Basis.of(report).adjective
            how = "" if adjective == "measured" else f", {adjective}"
            found[f"Everyone together{how}"] = self.together
        if training := report.training:
            for result in training.last_round[:_MAX_MODELS]:
                whose = "" if result.group == "all" else f" of {group_title(result.group).lower()}"
                if result.score is not None:
                    found[f"Final model{whose}, {MEASURED_ON[training.measured_on]}"] = result.score
        return found

    @property
    def sureness(self) -> str:
        """How sure all this is."""
        ranked = self.report.ranked
        if self.verdict.is_unfit:
            return "Not sure enough to pay by, or to rank anyone: no range allows for the warning."
        if ranked[0].interval is None:
            return "This method gives no ranges, so don't read much into a small gap."
        places = set(map(self.places, ranked))
        order = "which leaves part of the order open"
        if all(best == worst for best, worst in places):
            order = "and the order is clear"
        elif places == {(1, len(ranked))}:
            order = "so any order is possible"
        doubt = max(abs(end - (m.share or 0)) for m in ranked for end in m.interval or ())
        return f"A share may be off by up to {percent(doubt)} of the pool, {order}."

    def places(self, member: Member) -> tuple[int, int]:
        """Return the best and the worst place by share that the ranges leave open to a member."""
        ranked = self.report.ranked
        if self.verdict.is_unfit or member.interval is None:
            return 1, len(ranked)
        low, high = member.interval
        ranges = [other.interval for other in ranked if other.interval]
        above = sum(other_low > high for other_low, _ in ranges)
        below = sum(other_high < low for _, other_high in ranges)
        return 1 + above, len(ranked) - below
