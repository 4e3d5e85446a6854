"""Forming the groups, and reporting what each member gets and pays in them: docs/groups.md."""

from functools import cached_property
from typing import Final

import numpy as np

from fedtally.common.study.settings import CostRule, GroupSettings, Settings
from fedtally.common.tasks.metrics.user_function import UserFunction
from fedtally.common.util.arrays import Booleans, Floats
from fedtally.server.evidence.schema import Evidence
from fedtally.server.findings.data_review import DataReview
from fedtally.server.groups.costs import cost_fractions_by_owner
from fedtally.server.groups.game import ExampleBenefit, GroupGame, ScoreBenefit
from fedtally.server.groups.merge_split import Partition, everyone_alone, merge_and_split
from fedtally.server.groups.optimum import Optimum, optimum_of
from fedtally.server.results import schema
from fedtally.server.results.base import Names
from fedtally.server.valuation.forecast.method import ForecastMethod
from fedtally.server.valuation.game import empty_and_grand_values, subgame
from fedtally.server.valuation.ownership import Ownership
from fedtally.server.valuation.registry import method_of
from fedtally.server.valuation.valuations import Valuations

# Under the study's own metric, a gain counts up to this many times that of everyone or of any one.
_OWN_METRIC_HEADROOM: Final = 4


def benefit_kind(settings: Settings) -> str:
    """Return the value of `groups.benefit`, or its default for the study's method."""
    default = "forecast" if method_of(settings).has_teachers else "quality"
    return settings.groups.benefit or default


class Grouping:
    """The groups that merge-and-split forms from the evidence, as the report has them.

    This is version 1 of the formula, and the base of later ones. `form_groups` picks the version
    that a study agreed to.
    """

    def __init__(
        self,
        evidence: Evidence,
        valuations: Valuations,
        reviews: list[DataReview],
        kept: "Grouping | None" = None,
    ) -> None:
        """With `kept`, take its groups and their order, and only score them again."""
        self._evidence = evidence
        self._valuations = valuations
        self._names = evidence.names
        self._settings = evidence.metadata.settings
        best = valuations.forecast
        if best and valuations.is_measured:
            best = valuations.paid
        self._scores = best.scores if best else None
        self._score_error = best.score_error if best else None
        self._alone = everyone_alone(len(self._names))
        self._everyone = np.ones((1, len(self._names)), dtype=bool)
        self._is_mislabelled = np.array(
            [any(finding.is_about_labels for finding in review.findings) for review in reviews]
        )
        self._game = GroupGame(self._benefit(), self._game_settings())
        self._is_kept = kept is not None
        self._partition: Partition = kept._partition if kept else self._form()
        self._groups: Booleans = (
            kept._groups if kept else self._best_model_first(self._partition.groups)
        )

    def _form(self) -> Partition:
        """Run merge-and-split from everyone alone."""
        # The harm that wrong labels do is not chance, so such a member gets no tolerance.
        tolerances = np.where(self._is_mislabelled, 0, self._benefit_error())
        return merge_and_split(
            self._game,
            self._alone,
            self._settings.groups.order,
            self._game.benefit,
            tolerances,
            # Under these metrics, large groups' scores differ mostly by noise.
            tolerates_losses=not self._settings.metric.is_accuracy,
        )

    def in_question(self) -> Booleans:
        """Return the coalitions on whose scores the groups depend most: coalitions x members."""
        return self._groups[~self._groups.all(axis=1)]

    @cached_property
    def groups(self) -> tuple[schema.Group, ...]:
        """The groups that formed, with the best model's first."""
        return tuple(
            schema.Group(
                label=f"group-{rank}",
                members=self._names_in(group),
                examples=group @ self._evidence.examples,
                score=self._valuations.paid.scores(group[None])[0],
                accuracy=self._if_accuracy(self._forecast(group)),
                forecast_score=self._forecast(group),
                benefit=self._game.benefit(group[None])[0],
                cost=self._game.cost(group.sum()),
                payoff=self._game(group[None])[0] / group.sum(),
            )
            for rank, group in enumerate(self._groups, start=1)
        )

    def formation(self) -> schema.Formation:
        """Return the moves that formed the groups, and how they compare with the optimum."""
        game = self._game_of_totals()
        partition = self._partition
        optimum = self._optimum(game)
        return schema.Formation(
            benefit=self._benefit_kind,
            order=game.settings.order,
            moves=tuple(
                schema.Move(
                    kind=move.kind,
                    before=tuple(map(self._names_in, move.before)),
                    after=tuple(map(self._names_in, move.after)),
                    gain=move.gain,
                )
                for move in partition.moves
            ),
            every_merge_tried=partition.every_merge_tried,
            every_split_tried=partition.every_split_tried,
            every_regrouping_tried=partition.every_regrouping_tried,
            accuracy_error=self._if_accuracy(self._score_error),
            score_error=self._score_error,
            total=game(partition.groups).sum(),
            total_alone=game(self._alone).sum(),
            total_together=game(self._everyone).sum(),
            optimum=schema.Optimum(
                groups=tuple(map(self._names_in, self._best_model_first(optimum.groups))),
                total=optimum.total,
                bound=optimum.bound,
                proved=optimum.proved,
            ),
            is_kept=self._is_kept,
        )

    def _optimum(self, game: GroupGame) -> Optimum:
        """Return the best partition that can be found in the game of totals."""
        return optimum_of(game, self._partition.groups, is_costly=self._is_costly)

    def _game_of_totals(self) -> GroupGame:
        """Return the game by which whole partitions are compared."""
        return self._game

    def prospects(self) -> dict[str, schema.Prospects]:
        """Return what each member would get and pay: alone, in its group, and with everyone."""
        alone = self._prospects_under(self._alone)
        in_group = self._prospects_under(self._groups)
        with_everyone = self._prospects_under(self._everyone)
        return {
            name: schema.Prospects(
                alone=alone[name], in_group=in_group[name], with_everyone=with_everyone[name]
            )
            for name in self._names
        }

    def _prospects_under(self, groups: Booleans) -> dict[str, schema.Prospect]:
        """Return what each member gets and pays under one partition."""
        prospects = {}
        for group in groups:
            size = group.sum()
            score = self._forecast(group)
            benefits = self._benefits_within(group) * self._game.recipients(size) / size
            own_scores = self._own_scores(group)
            fractions = self._cost_fractions(group)
            costs = self._game.cost(size) * fractions[self._settings.settlement.cost_rule]
            for index, name in enumerate(self._names_in(group)):
                prospects[name] = schema.Prospect(
                    accuracy=self._if_accuracy(score),
                    score=score,
                    own_score=own_scores[index],
                    benefit=benefits[index],
                    cost=costs[index],
                    net=benefits[index] - costs[index],
                    cost_parts={rule: fractions[rule][index] for rule in fractions},
                )
        return prospects

    def _benefits_within(self, group: Booleans) -> Floats:
        """Return what a group's model is worth to each of its members."""
        return self._game.benefit(group[None]).repeat(group.sum())

    def _own_scores(self, group: Booleans) -> list[float | None]:
        """Return the model's score on each member's holdout, where its benefit follows from it."""
        return [None] * int(group.sum())

    def _cost_fractions(self, group: Booleans) -> dict[CostRule, Floats]:
        """Return each member's fraction of its group's cost, under each cost rule."""
        ownership = Ownership.of(self._names_in(group), self._settings)
        values = self._values_within(group)
        of_members = self._contributions(self._alone[group], values)
        owned = ownership.coalitions @ self._alone[group]  # owners x all members
        of_owners = self._contributions(owned, ownership.totals(values))
        return {
            rule: cost_fractions_by_owner(of_owners[rule], of_members[rule], ownership)
            for rule in of_members
        }

    def _contributions(self, parts: Booleans, values: Floats) -> dict[CostRule, Floats]:
        """Return what each part of a group (parts x members) contributes, under each cost rule."""
        examples = self._evidence.examples
        if self._scores:
            alone = self._scores(parts) - self._score_range[0]
        else:  # without teachers, the paper's logarithm stands in for a member's score alone
            alone = ExampleBenefit.of(examples, self._settings.groups)(parts)
        return {"size": (parts @ examples).astype(np.float64), "accuracy": alone, "shapley": values}

    def _values_within(self, group: Booleans) -> Floats:
        """Return the values of one group's members among themselves."""
        result = self._valuations.paid
        size = int(group.sum())
        if size in (1, len(group)):  # a member alone pays all of its cost, whatever its value
            return result.valuation.values[group]
        scores = subgame(result.scores, group)
        settings = self._settings_within(size)
        return self._valuations.method.values_among(scores, self._names_in(group), settings).values

    def _settings_within(self, size: int) -> Settings:
        """Return the settings by which the members of a group of this size are valued."""
        return self._settings

    @property
    def _benefit_kind(self) -> str:
        return benefit_kind(self._settings)

    def _benefit(self) -> ScoreBenefit | ExampleBenefit:
        """Return the benefit that `groups.benefit` names."""
        settings = self._settings.groups
        if self._benefit_kind == "forecast" and self._scores:
            return ScoreBenefit(self._scores, settings.point_value, *self._score_range)
        if self._benefit_kind == "size" or self._valuations.space is None:
            return ExampleBenefit.of(self._evidence.examples, settings)
        values = self._valuations.space.valuation.values
        if self._valuations.method.scores_accuracy:
            # SPACE's values see bad data well, but with few classes they also see it in sound data.
            # So they discount only the members that are doubtful for another reason.
            is_suspect = (self._valuations.paid.valuation.values <= 0) | self._is_mislabelled
            full_value = values.max() if values.max() > 0 else 1
            values = np.where(is_suspect, values, full_value)
        return ExampleBenefit.of(self._evidence.examples, settings, values)

    @cached_property
    def _score_range(self) -> tuple[float, float]:
        """The score of a model that is worth nothing, and the highest that counts."""
        metric = self._settings.metric
        if metric.is_accuracy or not self._scores:
            return 0, 1
        # Other scores have no natural zero, and may be negative.
        baseline, together = empty_and_grand_values(self._scores, len(self._names))
        if isinstance(metric, UserFunction):
            # Its best score is unknown, and a bound on the optimum needs one.
            best_seen = max(together, self._scores(self._alone).max())
            return baseline, baseline + _OWN_METRIC_HEADROOM * (best_seen - baseline)
        return baseline, 0 if metric.is_negated else 1

    @property
    def _is_costly(self) -> bool:
        """Whether a model's benefit takes a metric that is slower to compute than accuracy."""
        return self._benefit_kind == "forecast" and not self._settings.metric.is_accuracy

    def _game_settings(self) -> GroupSettings:
        """Return the settings, with no exact optimum where it would take too long to score."""
        settings = self._settings.groups
        if not self._is_costly:
            return settings
        affordable = ForecastMethod().with_defaults(self._settings.valuation).exact_up_to or 0
        return settings.model_copy(update={"exact_up_to": min(settings.exact_up_to, affordable)})

    def _benefit_error(self) -> float:
        """Return the difference within which two models' benefits can't be told apart."""
        benefit = self._game.benefit
        error = self._score_error
        return benefit.per_unit * error if error and isinstance(benefit, ScoreBenefit) else 0

    def _best_model_first(self, groups: Booleans) -> Booleans:
        """Sort groups by their models' benefit, and equal ones by their size."""
        benefits = self._common_benefits(groups)
        relative = (benefits / (np.abs(benefits).max() or 1)).round(9)  # rounding errors are ties
        return groups[np.lexsort((-groups.sum(axis=1), -relative))]

    def _common_benefits(self, groups: Booleans) -> Floats:
        """Return what each group's model is worth, by one measure for all."""
        return self._game.benefit(groups)

    def _if_accuracy(self, value: float | None) -> float | None:
        return value if self._settings.metric.is_accuracy else None

    def _forecast(self, group: Booleans) -> float | None:
        return self._scores(group[None])[0] if self._scores else None

    def _names_in(self, group: Booleans) -> Names:
        return tuple(self._names[member] for member in np.flatnonzero(group))
