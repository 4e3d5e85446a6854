"""Who should train with whom, and what each member gets and pays there, as the report has it."""

import math
from functools import cached_property

import numpy as np

from fedtally.common.arrays import Booleans, Floats
from fedtally.common.seeds import generator
from fedtally.common.settings import CostRule
from fedtally.server.appraisal import Appraisal
from fedtally.server.coalitions.costs import cost_fractions
from fedtally.server.coalitions.game import AccuracyBenefit, ExampleBenefit, GroupGame
from fedtally.server.coalitions.merge_split import everyone_alone, merge_and_split
from fedtally.server.coalitions.optimum import optimum_of
from fedtally.server.evidence import Evidence
from fedtally.server.findings.review import Review
from fedtally.server.report import model
from fedtally.server.valuation.game import restricted
from fedtally.server.valuation.members import value_members


class Grouping:
    def __init__(self, evidence: Evidence, appraisal: Appraisal, reviews: list[Review]) -> None:
        self._evidence, self._appraisal = evidence, appraisal
        self._names, self._settings = evidence.prototypes.names, evidence.minutes.settings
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
    def groups(self) -> tuple[model.Group, ...]:
        return tuple(
            model.Group(
                label=f"group-{rank}",
                members=self._named(group),
                examples=group @ self._evidence.examples,
                score=self._appraisal.scores(group[None])[0],
                accuracy=self._accuracy(group),
                benefit=self._game.benefit(group[None])[0],
                cost=self._game.cost(group.sum()),
                payoff=self._game(group[None])[0] / group.sum(),
            )
            for rank, group in enumerate(self._groups, start=1)
        )

    def formation(self) -> model.Formation:
        game, partition = self._game, self._partition
        optimum = optimum_of(game, partition.groups)
        return model.Formation(
            benefit=self._settings.benefit,
            order=game.settings.order,
            moves=tuple(
                model.Move(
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
            optimum=model.Optimum(
                groups=tuple(map(self._named, self._best_model_first(optimum.groups))),
                total=optimum.total,
                bound=optimum.bound,
                proved=optimum.proved,
            ),
        )

    def prospects(self) -> dict[str, model.Prospects]:
        alone, in_group, with_everyone = map(
            self._prospects_under, (self._alone, self._groups, self._everyone)
        )
        return {
            name: model.Prospects(
                alone=alone[name], in_group=in_group[name], with_everyone=with_everyone[name]
            )
            for name in self._names
        }

    def _prospects_under(self, groups: Booleans) -> dict[str, model.Prospect]:
        prospects = {}
        for group in groups:
            size, accuracy = group.sum(), self._accuracy(group)
            benefit = self._game.benefit(group[None])[0] * self._game.recipients(size) / size
            parts = {rule: cost_fractions(own) for rule, own in self._contributions(group).items()}
            costs = self._game.cost(size) * parts[self._settings.settlement.cost_rule]
            for place, name in enumerate(self._named(group)):
                prospects[name] = model.Prospect(
                    accuracy=accuracy,
                    benefit=benefit,
                    cost=costs[place],
                    net=benefit - costs[place],
                    cost_parts={rule: own[place] for rule, own in parts.items()},
                )
        return prospects

    def _contributions(self, group: Booleans) -> dict[CostRule, Floats]:
        examples, appraisal, rules = self._evidence.examples, self._appraisal, self._settings
        # Without teachers, the paper's logarithm stands in for a member's accuracy alone.
        accuracies = appraisal.accuracies or ExampleBenefit.of(examples, rules.groups)
        values = appraisal.valuation.values[group]
        if 1 < group.sum() < len(group):
            values = value_members(
                restricted(appraisal.scores, group),
                int(group.sum()),
                rules.valuation.for_method(rules.valuation.method),
                generator(rules.seed, "shapley"),
            ).values
        return {
            "size": examples[group].astype(np.float64),
            "accuracy": accuracies(self._alone[group]),
            "shapley": values,
        }

    def _benefit(self, mislabelled: Booleans) -> AccuracyBenefit | ExampleBenefit:
        rules, appraisal = self._settings.groups, self._appraisal
        if self._settings.benefit == "forecast" and appraisal.accuracies:
            return AccuracyBenefit(appraisal.accuracies, rules.point_value)
        if self._settings.benefit == "size":
            return ExampleBenefit.of(self._evidence.examples, rules)
        # SPACE's values see bad data well. With few classes they also see it in sound data.
        values = appraisal.space.values
        if self._settings.valuation.method == "forecast":
            in_doubt = (appraisal.valuation.values <= 0) | mislabelled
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
        return self._appraisal.accuracies(group[None])[0] if self._appraisal.accuracies else None

    def _named(self, group: Booleans) -> model.Names:
        return tuple(self._names[member] for member in np.flatnonzero(group))
