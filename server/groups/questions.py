"""The coalitions that retraining should measure for the groups' sake: docs/groups.md."""

from fedtally.common.util.arrays import Booleans
from fedtally.server.evidence.schema import Evidence
from fedtally.server.findings.review import review_members
from fedtally.server.groups.grouping import form_groups
from fedtally.server.valuation.valuations import Valuations


def groups_in_question(evidence: Evidence, valuations: Valuations) -> Booleans:
    """Return coalitions x members, the most important first. There may be none.

    They are the groups that formed, and then both sides of the splits that came nearest to being
    made. Everyone together is not among them.
    """
    reviews = review_members(evidence, evidence.metadata.settings)
    return form_groups(evidence, valuations, reviews).in_question()
