"""From the evidence and its appraisal to the report."""

from collections.abc import Iterator
from importlib.metadata import version
from typing import Final

import numpy as np

from fedtally.common.names import file_stems
from fedtally.common.rules import changes_between, hash_of
from fedtally.server.appraisal import Appraisal
from fedtally.server.evidence import Evidence
from fedtally.server.findings.review import Review, can_check_labels, review_members
from fedtally.server.grouping import Grouping
from fedtally.server.report import model
from fedtally.server.valuation.game import ends_of

_LARGER_VALIDATION: Final = 4


def assess(evidence: Evidence, appraisal: Appraisal, files: dict[str, str]) -> model.Report:
    """`files` are the hashes of those that hold the evidence."""
    minutes, valuation, doubt = evidence.minutes, appraisal.valuation, appraisal.doubt
    settings = minutes.settings
    reviews = review_members(evidence, settings)
    grouping = Grouping(evidence, appraisal, reviews)
    stems = file_stems([*minutes.profiles, *minutes.failures])
    statements = {name: f"statements/{stem}.html" for name, stem in stems.items()}
    unscored = [
        model.Member(
            name=name, status=failure.status, reason=failure.reason, statement=statements[name]
        )
        for name, failure in minutes.failures.items()
    ]
    members = [*_scored(evidence, appraisal, grouping, reviews, statements), *unscored]
    chance, together = ends_of(appraisal.scores, len(minutes.profiles))
    return model.Report(
        fedtally_version=version("fedtally"),
        method=settings.valuation.method,
        metric=settings.valuation.metric,
        study_hash=hash_of(minutes.agreed),
        changes=changes_between(minutes.agreed, minutes.rules),
        seed=settings.seed,
        device=minutes.device,
        classes=settings.data.classes,
        validation_counts=minutes.validation_counts,
        validation_labelled=minutes.labelled,
        labels_checked=can_check_labels(evidence),
        members=tuple(sorted(members, key=lambda member: member.name)),
        groups=grouping.groups,
        formation=grouping.formation(),
        scoring=model.Scoring(
            utility=str(settings.valuation.for_method(settings.valuation.method).utility),
            sampled=valuation.sampled,
            converged=valuation.converged,
            pruned=settings.valuation.prune_below > 0,
            chance_score=chance,
            score_together=together,
            extractor_accuracy=minutes.extractor_accuracy,
            forecast_rounds=settings.training.rounds if doubt else None,
            narrowing=doubt.narrowing(_LARGER_VALIDATION) if doubt else None,
            class_accuracy=None if appraisal.by_class is None else tuple(appraisal.by_class),
        ),
        rules=minutes.rules,
        evidence=files,
    )


def _scored(
    evidence: Evidence,
    appraisal: Appraisal,
    grouping: Grouping,
    reviews: list[Review],
    statements: dict[str, str],
) -> Iterator[model.Member]:
    minutes, names, valuation = evidence.minutes, evidence.prototypes.names, appraisal.valuation
    alone, intervals = appraisal.scores(np.eye(len(names), dtype=bool)), appraisal.intervals()
    group_of = {name: group.label for group in grouping.groups for name in group.members}
    prospects = grouping.prospects()
    for row, review in enumerate(reviews):
        name = names[row]
        yield model.Member(
            name=name,
            status="scored",
            statement=statements[name],
            examples=minutes.profiles[name].examples,
            class_counts=minutes.profiles[name].counts,
            value=valuation.values[row],
            value_error=valuation.errors[row] if valuation.sampled else None,
            share=valuation.shares[row],
            interval=None if intervals is None else tuple(intervals[row]),
            space_share=appraisal.space.shares[row],
            forecast_share=appraisal.forecast.shares[row] if appraisal.forecast else None,
            score_alone=alone[row],
            teacher_accuracy=minutes.teacher_accuracy.get(name),
            group=group_of[name],
            prospects=prospects[name],
            findings=tuple(review.findings),
            rare_classes=review.rare_classes,
            labels=review.labels,
            sent=evidence.sent_by(name),
        )
