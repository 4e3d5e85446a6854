"""The evidence without some members' evaluations, to see whether a judge favoured itself."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from fedtally.server.evidence.judgements import Subject
from fedtally.server.evidence.panel import Panel
from fedtally.server.evidence.schema import Evidence


def without_judges(evidence: Evidence, names: Collection[str]) -> Evidence | None:
    """Return the evidence as if these members had judged nothing. They are still valued.

    `Valuations.of` then gives the shares without their evaluations, whose resamples pair up with
    those of the whole evidence. The result is None unless holdouts judge the study, and the others'
    can do so alone.
    """
    if evidence.judged_on != "holdouts" or evidence.judgements is None:
        return None
    others = set(evidence.names) - set(names)
    parts = tuple(
        replace(part, judgements=part.judgements and part.judgements.of_members(others))
        for part in evidence.parts
    )
    first = evidence.judgements.of_members(others)
    for judgements in (first, first.joined(*(part.judgements for part in parts))):
        panel = Panel.of_everyone(judgements, evidence.names)
        if np.isnan(panel.scores(evidence.metric, [Subject(kind="start")])[0, 0]):
            return None
    return replace(evidence, judgements=first, parts=parts)
