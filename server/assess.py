"""From the evidence and its appraisal to the report."""

from collections.abc import Iterator
from importlib.metadata import version
from typing import Final

import numpy as np

from fedtally.common.arrays import Floats
from fedtally.common.settings import GroupSettings, Settings
from fedtally.common.study import Study
from fedtally.server.appraisal import Appraisal
from fedtally.server.coalitions.game import GroupGame
from fedtally.server.coalitions.merge_split import Group, merge_and_split
from fedtally.server.evidence import Evidence
from fedtally.server.findings.review import Review, can_check_labels, review_members
from fedtally.server.report import model
from fedtally.server.valuation.game import Game, ends_of

_LARGER_VALIDATION: Final = 4


def assess(evidence: Evidence, appraisal: Appraisal, study: Study) -> model.Report:
    settings, minutes, valuation = study.settings, evidence.minutes, appraisal.valuation
    scores, doubt = appraisal.scores, appraisal.doubt
    reviews = review_members(evidence, settings)
    qualities = _qualities(appraisal, reviews, settings)
    groups, formation = _form_groups(evidence, scores, qualities, settings.groups)
    unscored = [
        model.Member(name=name, status=failure.status, reason=failure.reason)
        for name, failure in minutes.failures.items()
    ]
    members = [*_scored(evidence, appraisal, groups, reviews), *unscored]
    chance, together = ends_of(scores, len(minutes.profiles))
    return model.Report(
        fedtally_version=version("fedtally"),
        method=settings.valuation.method,
        study_hash=study.digest,
        seed=settings.seed,
        device=minutes.device,
        classes=settings.data.classes,
        validation_counts=minutes.validation_counts,
        validation_labelled=minutes.labelled,
        labels_checked=can_check_labels(evidence),
        members=tuple(sorted(members, key=lambda member: member.name)),
        groups=groups,
        formation=formation,
        scoring=model.Scoring(
            utility=str(settings.valuation.for_method(settings.valuation.method).utility),
            permutations=valuation.permutations,
            converged=valuation.converged,
            pruned=settings.valuation.prune_below > 0,
            chance_score=chance,
            score_together=together,
            extractor_accuracy=minutes.extractor_accuracy,
            forecast_rounds=minutes.recipe.rounds if doubt else None,
            narrowing=doubt.narrowing(_LARGER_VALIDATION) if doubt else None,
        ),
    )


def _scored(
    evidence: Evidence, appraisal: Appraisal, groups: tuple[model.Group, ...], reviews: list[Review]
) -> Iterator[model.Member]:
    minutes, names, valuation = evidence.minutes, evidence.prototypes.names, appraisal.valuation
    alone, intervals = appraisal.scores(np.eye(len(names), dtype=bool)), appraisal.intervals()
    group_of = {name: group.label for group in groups for name in group.members}
    for row, review in enumerate(reviews):
        name = names[row]
        yield model.Member(
            name=name,
            status="scored",
            examples=minutes.profiles[name].examples,
            class_counts=minutes.profiles[name].counts,
            value=valuation.values[row],
            value_error=valuation.errors[row] if valuation.permutations else None,
            share=valuation.shares[row],
            interval=None if intervals is None else tuple(intervals[row]),
            space_share=appraisal.space.shares[row],
            forecast_share=appraisal.forecast.shares[row] if appraisal.forecast else None,
            score_alone=alone[row],
            teacher_accuracy=minutes.teacher_accuracy.get(name),
            group=group_of[name],
            findings=tuple(review.findings),
            rare_classes=review.rare_classes,
            labels=review.labels,
        )


def _qualities(appraisal: Appraisal, reviews: list[Review], settings: Settings) -> Floats:
    """SPACE's values, which see bad data well. With few classes they also see it in sound data."""
    values = appraisal.space.values
    if settings.valuation.method != "forecast":
        return values
    mislabelled = [any(f.is_about_labels for f in review.findings) for review in reviews]
    in_doubt = (appraisal.valuation.values <= 0) | mislabelled
    return np.where(in_doubt, values, values.max() if values.max() > 0 else 1)


def _form_groups(
    evidence: Evidence, scores: Game, values: Floats, rules: GroupSettings
) -> tuple[tuple[model.Group, ...], model.Formation]:
    """The groups, the one with the best model first, and how they came about."""
    names, examples = evidence.prototypes.names, evidence.examples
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
