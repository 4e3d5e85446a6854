"""Forming the groups by the version that a study agreed to: docs/groups.md, "Versions"."""

from dataclasses import replace
from typing import Final

from fedtally.common.study.rules import used_values
from fedtally.server.evidence.schema import Evidence
from fedtally.server.findings.data_review import DataReview
from fedtally.server.groups.base import Grouping, benefit_kind
from fedtally.server.groups.cautious.grouping import CautiousGrouping
from fedtally.server.valuation.valuations import Valuations

GROUPS_VERSIONS: Final[dict[int, type[Grouping]]] = {1: Grouping, 2: CautiousGrouping}
"""Every version of how groups form and share their cost. Old ones stay, for `verify`.

To change a result, add a subclass of `Grouping` here, and raise `LATEST_VERSIONS["groups"]`.
"""


def form_groups(evidence: Evidence, valuations: Valuations, reviews: list[DataReview]) -> Grouping:
    """Form the groups from all the evidence, or keep round one's if training depends on them."""
    settings = evidence.metadata.settings
    version = GROUPS_VERSIONS[settings.versions.of("groups")]
    if benefit_kind(settings) != "forecast" or valuations.forecast is None:
        version = Grouping  # a count of examples has no error, so no version differs on it
    kept = None
    if evidence.parts and _trains_by_groups(evidence):
        round_one = replace(evidence, parts=())
        kept = version(round_one, Valuations.of(round_one), reviews)
    return version(evidence, valuations, reviews, kept)


def _trains_by_groups(evidence: Evidence) -> bool:
    """Tell whether `training.groups` was other than "one", in round one or at any time since."""
    plans = [used_values(part.metadata.changes).get("training.groups") for part in evidence.parts]
    return any(
        plan not in (None, "one") for plan in [evidence.metadata.settings.training.groups, *plans]
    )
