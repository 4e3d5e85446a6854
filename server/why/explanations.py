"""Adds to each scored member's results why it has its share."""

from collections.abc import Sequence

from fedtally.server.evidence.schema import Evidence
from fedtally.server.results.schema import Member
from fedtally.server.results.why import Why
from fedtally.server.valuation.valuations import Valuations
from fedtally.server.why.additions import Additions
from fedtally.server.why.reasons import Standing


def with_explanations(
    members: Sequence[Member], evidence: Evidence, valuations: Valuations
) -> list[Member]:
    """Return the scored members, each with its `why`. A lone member has nothing to explain."""
    if len(members) == 1:
        return list(members)
    additions = Additions.of(evidence, valuations)
    paid_by = additions if valuations.method.scores_accuracy else None
    explained = []
    for member in members:
        standing = Standing(member, members, paid_by)
        if additions:
            addition = additions.of_member[member.name]
            why = Why(
                score_without=addition.score_without,
                added=addition.overall.size,
                is_clear=addition.overall.is_clear(),
                classes=addition.classes,
                sites=addition.sites,
                for_size=standing.for_size,
                reason=standing.reason,
            )
        else:
            why = Why(for_size=standing.for_size, reason=standing.reason)
        explained.append(member.model_copy(update={"why": why}))
    return explained
