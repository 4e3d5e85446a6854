"""Who should train with whom, and what each member gets and pays there, as the report has it."""

import math
from functools import cached_property
from typing import Final

import numpy as np

from fedtally.common.study.settings import CostRule, Settings
from fedtally.common.util.arrays import Booleans, Floats
from fedtally.server.evidence.schema import Evidence
from fedtally.server.findings.review import DataReview
from fedtally.server.groups.costs import cost_fractions
from fedtally.server.groups.game import AccuracyBenefit, ExampleBenefit, GroupGame
from fedtally.server.groups.merge_split import everyone_alone, merge_and_split
from fedtally.server.groups.optimum import optimum_of
from fedtally.server.results import schema
from fedtally.server.valuation.game import subgame
from fedtally.server.valuation.registry import method_of
from fedtally.server.valuation.valuations import Valuations


def _benefit_kind(settings: Settings) -> str:
    default = "forecast" if method_of(settings).has_teachers else "quality"
    return settings.groups.benefit or default


class Grouping:
    def __init__(
        self, evidence: Evidence, valuations: Valuations, reviews: list[DataReview]
    ) -> None:
        self._evidence, self._valuations = evidence, valuations
        self._names, self._settings = evidence.prototypes.names, evidence.metadata.settings
        self._accuracies = valuations.forecast.scores if valuations.forecast else None
        self._alone = everyone_alone(len(self._names))
        self._everyone = np.ones((1, len(self._names)), dtype=bool)
        mislabelled = np.array([any(f.is_about_labels for f in r.findings) for r in reviews])
        self._game = game = GroupGame(self._benefit(mislabelled), self._settings.groups)
        doubts = np.where(mislabelled, 0, self._doubt())  # the harm of wrong labels is no chance
        self._partition = merge_and_split(
            game, self._alone, game.settings.order, game.benefit, doubts
        )
        self._groups = self._best_model_first(self._partition.groups)

    @cached_property
    def groups(self) -> tuple[schema.Group, ...]:
        return tuple(
            schema.Group(
                label=f"group-{rank}",
                members=self._named(group),
                examples=group @ self._evidence.examples,
                score=self._valuations.own.scores(group[None])[0],
                accuracy=self._accuracy(group),
                benefit=self._game.benefit(group[None])[0],
                cost=self._game.cost(group.sum()),
                payoff=self._game(group[None])[0] / group.sum(),
            )
            for rank, group in enumerate(self._groups, start=1)
        )

    def formation(self) -> schema.Formation:
        game, partition = self._game, self._partition
        optimum = optimum_of(game, partition.groups)
        return schema.Formation(
            benefit=_benefit_kind(self._settings),
            order=game.settings.order,
            moves=tuple(
                schema.Move(
                    kind=move.kind,
                    before=tuple(map(self._named, move.before)),
                    after=tuple(map(self._named, move.after)),
                    gain=move.gain,
                )
                for move in partition.moves
            ),
            every_merge_tried=partition.every_merge_tried,
            every_split_tried=partition.every_split_tried,
            every_regrouping_tried=partition.every_regrouping_tried,
            accuracy_error=self._accuracy_error(),
            total=game(partition.groups).sum(),
            total_alone=game(self._alone).sum(),
            total_together=game(self._everyone).sum(),
            optimum=schema.Optimum(
                groups=tuple(map(self._named, self._best_model_first(optimum.groups))),
                total=optimum.total,
                bound=optimum.bound,
                proved=optimum.proved,
            ),
        )

    def prospects(self) -> dict[str, schema.Prospects]:
        alone, in_group, with_everyone = map(
            self._prospects_under, (self._alone, self._groups, self._everyone)
        )
        return {
            name: schema.Prospects(
                alone=alone[name], in_group=in_group[name], with_everyone=with_everyone[name]
            )
            for name in self._names
        }

    def _prospects_under(self, groups: Booleans) -> dict[str, schema.Prospect]:
        prospects = {}
        for group in groups:
            size, accuracy = group.sum(), self._accuracy(group)
            benefit = self._game.benefit(group[None])[0] * self._game.recipients(size) / size
            parts = {rule: cost_fractions(own) for rule, own in self._contributions(group).items()}
            costs = self._game.cost(size) * parts[self._settings.settlement.cost_rule]
            for place, name in enumerate(self._named(group)):
                prospects[name] = schema.Prospect(
                    accuracy=accuracy,
                    benefit=benefit,
                    cost=costs[place],
                    net=benefit - costs[place],
                    cost_parts={rule: own[place] for rule, own in parts.items()},
                )
        return prospects

    def _contributions(self, group: Booleans) -> dict[CostRule, Floats]:
        examples, valuations, rules = self._evidence.examples, self._valuations, self._settings
        # Without teachers, the paper's logarithm stands in for a member's accuracy alone.
        accuracies = self._accuracies or ExampleBenefit.of(examples, rules.groups)
        values = valuations.own.valuation.values[group]
        if 1 < group.sum() < len(group):
            values = (
                method_of(rules)
                .shapley_values(subgame(valuations.own.scores, group), int(group.sum()), rules)
                .values
            )
        return {
            "size": examples[group].astype(np.float64),
            "accuracy": accuracies(self._alone[group]),
            "shapley": values,
        }

    def _benefit(self, mislabelled: Booleans) -> AccuracyBenefit | ExampleBenefit:
        rules, valuations = self._settings.groups, self._valuations
        if _benefit_kind(self._settings) == "forecast" and self._accuracies:
            return AccuracyBenefit(self._accuracies, rules.point_value)
        if _benefit_kind(self._settings) == "size":
            return ExampleBenefit.of(self._evidence.examples, rules)
        # SPACE's values see bad data well. With few classes they also see it in sound data.
        values = valuations.space.valuation.values
        if method_of(self._settings).scores_accuracy:
            in_doubt = (valuations.own.valuation.values <= 0) | mislabelled
            values = np.where(in_doubt, values, values.max() if values.max() > 0 else 1)
        return ExampleBenefit.of(self._evidence.examples, rules, values)

    def _doubt(self) -> float:
        """Two models' benefits can't be told apart within this."""
        benefit, error = self._game.benefit, self._accuracy_error()
        return benefit.perfect * error if error and isinstance(benefit, AccuracyBenefit) else 0

    def _accuracy_error(self) -> float | None:
        if (accuracy := self._accuracy(self._everyone[0])) is None:
            return None
        count = self._evidence.effective_validation
        # Two more hits and two more misses, so that a set without a miss still leaves doubt.
        part = (accuracy * count + 2) / (count + 4)
        return math.sqrt(part * (1 - part) / count)

    def _best_model_first(self, groups: Booleans) -> Booleans:
        benefits = self._game.benefit(groups)
        relative = (benefits / (benefits.max() or 1)).round(9)  # rounding errors are ties
        return groups[np.lexsort((-groups.sum(axis=1), -relative))]

    def _accuracy(self, group: Booleans) -> float | None:
        return self._accuracies(group[None])[0] if self._accuracies else None

    def _named(self, group: Booleans) -> schema.Names:
        return tuple(self._names[member] for member in np.flatnonzero(group))


GROUPS_VERSIONS: Final[dict[int, type[Grouping]]] = {1: Grouping}
"""Every version of how groups form and share their cost. Old ones stay, for `verify`.

To change a result, add a subclass of `Grouping` here, and raise `LATEST_VERSIONS["groups"]`.
"""


def form_groups(evidence: Evidence, valuations: Valuations, reviews: list[DataReview]) -> Grouping:
    """Form the groups by the version of the formula that the study agreed to."""
    version = evidence.metadata.settings.versions.of("groups")
    return GROUPS_VERSIONS[version](evidence, valuations, reviews)
