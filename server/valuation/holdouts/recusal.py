"""The evidence without one member's evaluations, to see whether a judge favoured itself."""

from dataclasses import replace

import numpy as np

from fedtally.server.evidence.judgements import Subject
from fedtally.server.evidence.panel import Panel
from fedtally.server.evidence.schema import Evidence


def without_judge(evidence: Evidence, name: str) -> Evidence | None:
    """Return the evidence as if a member had judged nothing. It is still valued like the others.

    `Valuations.of` then gives the shares without its evaluations, and their resamples pair up with
    those of the whole evidence. The result is None unless holdouts judge the study, and the others'
    can do so alone.
    """
    if evidence.judged_on != "holdouts" or evidence.judgements is None:
        return None
    others = set(evidence.names) - {name}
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
