"""Which groups train, and each member's weight in a round's average.

Vectors have a value for each of a group's members. See docs/method.md, "Later rounds".
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fedtally.common.study.settings import Settings, TrainingSettings
from fedtally.common.util.arrays import Floats, Integers, unit_vectors
from fedtally.server.evidence.prototypes import Prototypes
from fedtally.server.evidence.schema import ClassEvidence, Evidence
from fedtally.server.results.schema import Member, Report
from fedtally.server.training import selection
from fedtally.server.valuation.forecast.fitted_weights import fitted_weights
from fedtally.server.valuation.forecast.method import forecast_of

EVERYONE = "all"


@dataclass(frozen=True)
class TrainingGroup:
    """Members that train one model, with what round one found out about each."""

    label: str
    names: tuple[str, ...]
    """The members, in the order of the group's arrays."""
    prototypes: Prototypes | None
    examples: Integers
    shares: Floats
    fitted: Floats | None = None
    """The weights with the best forecast, if the study trains by them."""


def training_groups(report: Report, evidence: Evidence, settings: Settings) -> list[TrainingGroup]:
    """Return the groups that train under `training.groups`: everyone, each group, or the best."""
    prototypes = evidence.prototypes if isinstance(evidence, ClassEvidence) else None
    forecast = forecast_of(evidence) if settings.training.weights == "fitted" else None
    members = {member.name: member for member in report.members}
    label_noise = np.array([_wrong_label_fraction(members[name]) for name in evidence.names])

    def training_group(label: str, names: Sequence[str]) -> TrainingGroup:
        fitted = None
        if forecast:
            fitted = fitted_weights(forecast, np.isin(evidence.names, names), label_noise)
        return TrainingGroup(
            label,
            tuple(names),
            prototypes.of(names) if prototypes else None,
            examples=np.array([members[name].examples for name in names]),
            shares=np.array([members[name].share for name in names]),
            fitted=fitted,
        )

    if settings.training.groups == "one":
        return [training_group(EVERYONE, evidence.names)]
    groups = report.groups[:1] if settings.training.groups == "best" else report.groups
    return [training_group(group.label, group.members) for group in groups]


def _wrong_label_fraction(member: Member) -> float:
    """Return the estimated fraction of wrong labels, or 0 unless a finding reports them."""
    if not any(finding.is_about_labels for finding in member.findings):
        return 0
    # Only classes have an estimate. Other targets are found wrong as a whole.
    return member.labels.wrong if member.labels else 1


def member_weights(group: TrainingGroup, settings: TrainingSettings) -> Floats:
    """Return each member's expected weight in the average, under `training.weights`.

    Where all shares are 0, sizes take their place.
    """
    by_size: Floats = group.examples / group.examples.sum()
    by_share: Floats = group.shares / group.shares.sum() if group.shares.any() else by_size
    weights = by_size if settings.weights == "size" else by_share
    if group.fitted is not None:
        weights = group.fitted
    if settings.selection == "clustered-prototype":
        return (1 - settings.share_blend) * weights + settings.share_blend * by_share
    return weights


def select(
    group: TrainingGroup,
    weights: Floats,
    updates: Floats,
    settings: TrainingSettings,
    rng: np.random.Generator,
) -> Floats:
    """Draw this round's members, and return their weights, with 0 for those that sit it out.

    `updates` has each member's latest update as a row.
    """
    draws = settings.draws or math.ceil(len(group.names) / 2)
    match settings.selection:
        case "all":
            return weights
        case "multinomial":
            scheme = selection.multinomial(weights, draws)
        case "clustered-size":
            scheme = selection.clustered_by_size(weights, draws)
        case "clustered-update":
            scheme = selection.clustered_by_similarity(weights, draws, updates)
        case "clustered-prototype":
            assert group.prototypes  # `check_method` allows this only with classes
            directions = unit_vectors(group.prototypes.means).reshape(len(group.names), -1)
            scheme = selection.clustered_by_similarity(weights, draws, directions)
    return selection.draw(scheme, rng)
