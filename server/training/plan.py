"""Which groups train, and each member's weight in a round's average."""

import math
from dataclasses import dataclass

import numpy as np

from fedtally.common.study.settings import Settings, TrainingSettings
from fedtally.common.util.arrays import Floats, Integers, unit_vectors
from fedtally.server.evidence.prototypes import Prototypes
from fedtally.server.evidence.schema import Evidence
from fedtally.server.results.schema import Member, Report
from fedtally.server.training import selection
from fedtally.server.valuation.forecast.fitted_weights import fitted_weights
from fedtally.server.valuation.forecast.game import Forecast

EVERYONE = "all"


@dataclass(frozen=True)
class TrainingGroup:
    """Members that train one model, with what round one found out about each."""

    label: str
    prototypes: Prototypes
    examples: Integers
    shares: Floats
    fitted: Floats | None = None
    """The weights with the best forecast, if the study trains by them."""

    @property
    def names(self) -> tuple[str, ...]:
        return self.prototypes.names


def training_groups(report: Report, evidence: Evidence, settings: Settings) -> list[TrainingGroup]:
    prototypes, recipe = evidence.prototypes, settings.training
    forecast = Forecast(evidence, settings.seed) if recipe.weights == "fitted" else None
    members = {member.name: member for member in report.members}
    wrong = np.array([_wrong_labels(members[name]) for name in prototypes.names])
    groups = [(group.label, group.members) for group in report.groups]
    chosen = {"one": [(EVERYONE, prototypes.names)], "each": groups, "best": groups[:1]}
    return [
        TrainingGroup(
            label,
            prototypes.of(names),
            np.array([members[name].examples for name in names]),
            np.array([members[name].share for name in names]),
            fitted_weights(forecast, np.isin(prototypes.names, names), wrong) if forecast else None,
        )
        for label, names in chosen[recipe.groups]
    ]


def _wrong_labels(member: Member) -> float:
    is_found = any(finding.is_about_labels for finding in member.findings)
    return member.labels.wrong if member.labels and is_found else 0


def member_weights(team: TrainingGroup, settings: TrainingSettings) -> Floats:
    """Each member's expected weight in the average. Shares that are all 0 give way to sizes."""
    by_size: Floats = team.examples / team.examples.sum()
    by_share: Floats = team.shares / team.shares.sum() if team.shares.any() else by_size
    weights = by_size if settings.weights == "size" else by_share
    if team.fitted is not None:
        weights = team.fitted
    if settings.selection == "clustered-prototype":
        return (1 - settings.share_blend) * weights + settings.share_blend * by_share
    return weights


def select(
    team: TrainingGroup,
    weights: Floats,
    updates: Floats,
    settings: TrainingSettings,
    rng: np.random.Generator,
) -> Floats:
    """This round's weights: 0 for a member that sits it out. `updates` are the members' latest."""
    draws = settings.draws or math.ceil(len(team.names) / 2)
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
            directions = unit_vectors(team.prototypes.means).reshape(len(team.names), -1)
            scheme = selection.clustered_by_similarity(weights, draws, directions)
    return selection.draw(scheme, rng)
