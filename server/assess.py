"""From evidence to the report: game, valuation, partition."""

from importlib.metadata import version

import numpy as np

from fedtally.common.arrays import Floats
from fedtally.common.seeds import generator
from fedtally.common.settings import GroupSettings
from fedtally.common.study import Study
from fedtally.server.coalitions.game import GroupGame
from fedtally.server.coalitions.merge_split import Group, merge_and_split
from fedtally.server.evidence import Evidence
from fedtally.server.report import model
from fedtally.server.report.findings import findings_of
from fedtally.server.valuation.game import ends_of
from fedtally.server.valuation.space import PrototypeGame, value_members


def assess(evidence: Evidence, study: Study) -> model.Report:
    settings, minutes, names = study.settings, evidence.minutes, evidence.prototypes.names
    scores = PrototypeGame(evidence.prototypes, evidence.validation_means)
    valuation = value_members(scores, settings.valuation, generator(settings.seed, "shapley"))
    alone = scores(np.eye(len(names), dtype=bool))
    groups, formation = _form_groups(evidence, scores, valuation.values, settings.groups)
    group_of = {name: group.label for group in groups for name in group.members}

    scored = [
        model.Member(
            name=name,
            status="scored",
            examples=profile.examples,
            class_counts=profile.counts,
            value=valuation.values[row],
            value_error=valuation.errors[row] if valuation.permutations else None,
            share=valuation.shares[row],
            score_alone=alone[row],
            teacher_accuracy=minutes.teacher_accuracy.get(name),
            group=group_of[name],
            findings=findings_of(profile, settings),
        )
        for row, (name, profile) in enumerate(minutes.profiles.items())
    ]
    unscored = [
        model.Member(name=name, status=failure.status, reason=failure.reason)
        for name, failure in minutes.failures.items()
    ]
    chance, together = ends_of(scores, len(names))
    return model.Report(
        fedtally_version=version("fedtally"),
        method=settings.valuation.method,
        study_hash=study.digest,
        seed=settings.seed,
        device=minutes.device,
        classes=settings.data.classes,
        validation_counts=minutes.validation_counts,
        members=tuple(sorted(scored + unscored, key=lambda member: member.name)),
        groups=groups,
        formation=formation,
        scoring=model.Scoring(
            utility=settings.valuation.utility,
            permutations=valuation.permutations,
            converged=valuation.converged,
            pruned=settings.valuation.prune_below > 0,
            chance_score=chance,
            score_together=together,
            extractor_accuracy=minutes.extractor_accuracy,
        ),
    )


def _form_groups(
    evidence: Evidence, scores: PrototypeGame, values: Floats, rules: GroupSettings
) -> tuple[tuple[model.Group, ...], model.Formation]:
    """The groups, the one with the best model first, and how they came about."""
    names = evidence.prototypes.names
    examples = np.array([profile.examples for profile in evidence.minutes.profiles.values()])
    game = GroupGame.of(examples, values, rules)
    partition = merge_and_split(game, len(names), rules.order)

    def named(group: Group) -> tuple[str, ...]:
        return tuple(names[member] for member in sorted(group))

    rows = np.array([[m in group for m in range(len(names))] for group in partition.groups])
    benefits, costs, scored = game.benefit(rows), game.cost(rows), scores(rows)
    groups = tuple(
        model.Group(
            label=f"group-{rank}",
            members=named(partition.groups[row]),
            examples=rows[row] @ examples,
            score=scored[row],
            benefit=benefits[row],
            cost=costs[row],
            payoff=partition.payoffs[min(partition.groups[row])],
        )
        for rank, row in enumerate(np.argsort(-benefits, kind="stable"), start=1)
    )
    moves = tuple(
        model.Move(
            kind=move.kind,
            before=tuple(map(named, move.before)),
            after=tuple(map(named, move.after)),
            gain=move.gain,
        )
        for move in partition.moves
    )
    return groups, model.Formation(
        benefit=rules.benefit,
        order=rules.order,
        moves=moves,
        every_merge_tried=partition.every_merge_tried,
        every_split_tried=partition.every_split_tried,
    )
