"""From the evidence and its appraisal to the report."""

from collections.abc import Iterator
from importlib.metadata import version
from typing import Final

import numpy as np

from fedtally.common.study.rules import changes_between, hash_of
from fedtally.common.util.names import file_stems
from fedtally.server.evidence.schema import Evidence
from fedtally.server.findings.review import DataReview, can_check_labels, review_members
from fedtally.server.groups.grouping import Grouping
from fedtally.server.results import schema
from fedtally.server.valuation.game import empty_and_grand_values
from fedtally.server.valuation.registry import method_of
from fedtally.server.valuation.valuations import Valuations

_LARGER_VALIDATION: Final = 4


def build_report(
    evidence: Evidence, valuations: Valuations, files: dict[str, str]
) -> schema.Report:
    """`files` are the hashes of those that hold the evidence."""
    metadata, valuation, doubt = evidence.metadata, valuations.own.valuation, valuations.uncertainty
    settings = metadata.settings
    reviews = review_members(evidence, settings)
    grouping = Grouping(evidence, valuations, reviews)
    stems = file_stems([*metadata.profiles, *metadata.failures])
    statements = {name: f"statements/{stem}.html" for name, stem in stems.items()}
    unscored = [
        schema.Member(
            name=name, status=failure.status, reason=failure.reason, statement=statements[name]
        )
        for name, failure in metadata.failures.items()
    ]
    members = [*_scored(evidence, valuations, grouping, reviews, statements), *unscored]
    chance, together = empty_and_grand_values(valuations.own.scores, len(metadata.profiles))
    return schema.Report(
        fedtally_version=version("fedtally"),
        method=settings.valuation.method,
        metric=settings.valuation.metric,
        study_hash=hash_of(metadata.agreed),
        changes=changes_between(metadata.agreed, metadata.rules),
        seed=settings.seed,
        device=metadata.device,
        classes=settings.data.classes,
        validation_counts=metadata.validation_counts,
        validation_labelled=metadata.labelled,
        labels_checked=can_check_labels(evidence),
        members=tuple(sorted(members, key=lambda member: member.name)),
        groups=grouping.groups,
        formation=grouping.formation(),
        scoring=schema.Scoring(
            utility=str(method_of(settings).with_defaults(settings.valuation).utility),
            sampled=valuation.sampled,
            converged=valuation.converged,
            pruned=settings.valuation.prune_below > 0,
            chance_score=chance,
            score_together=together,
            extractor_accuracy=metadata.extractor_accuracy,
            forecast_rounds=settings.training.rounds if doubt else None,
            narrowing=doubt.narrowing(_LARGER_VALIDATION) if doubt else None,
            class_accuracy=None
            if (f := valuations.forecast) is None or f.class_accuracy is None
            else tuple(f.class_accuracy),
        ),
        rules=metadata.rules,
        evidence=files,
    )


def _scored(
    evidence: Evidence,
    valuations: Valuations,
    grouping: Grouping,
    reviews: list[DataReview],
    statements: dict[str, str],
) -> Iterator[schema.Member]:
    metadata, names, valuation = (
        evidence.metadata,
        evidence.prototypes.names,
        valuations.own.valuation,
    )
    alone, intervals = valuations.own.scores(np.eye(len(names), dtype=bool)), valuations.intervals()
    group_of = {name: group.label for group in grouping.groups for name in group.members}
    prospects = grouping.prospects()
    for row, review in enumerate(reviews):
        name = names[row]
        yield schema.Member(
            name=name,
            status="scored",
            statement=statements[name],
            examples=metadata.profiles[name].examples,
            class_counts=metadata.profiles[name].counts,
            value=valuation.values[row],
            value_error=valuation.errors[row] if valuation.sampled else None,
            share=valuation.shares[row],
            interval=None if intervals is None else tuple(intervals[row]),
            space_share=valuations.space.valuation.shares[row],
            forecast_share=valuations.forecast.valuation.shares[row]
            if valuations.forecast
            else None,
            score_alone=alone[row],
            teacher_accuracy=metadata.teacher_accuracy.get(name),
            group=group_of[name],
            prospects=prospects[name],
            findings=tuple(review.findings),
            rare_classes=review.rare_classes,
            labels=review.labels,
            sent=evidence.sent_by(name),
        )
