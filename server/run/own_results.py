"""What the report says by the members' own holdouts: their gains, and the cross-site matrix."""

import math
from collections.abc import Sequence
from typing import Literal

from fedtally.server.evidence.judgements import Subject
from fedtally.server.evidence.schema import Evidence
from fedtally.server.results.gains import (
    CrossSite,
    JudgedModel,
    OwnGain,
    OwnResults,
    OwnScore,
    Personal,
)
from fedtally.server.results.schema import Group, Member
from fedtally.server.valuation.holdouts.gains import REACH, Outcome, OwnJudge, latest_finals
from fedtally.server.valuation.valuations import Valuations


def own_results(
    evidence: Evidence, valuations: Valuations, groups: Sequence[Group]
) -> dict[str, OwnResults]:
    """Return the results of each member whose holdout can judge, by its name."""
    if valuations.own is None:
        return {}
    judgements = evidence.all_judgements
    group_of = {name: group.members for group in groups for name in group.members}
    results = {}
    for name, estimator in zip(evidence.names, valuations.own, strict=True):
        if estimator is None:
            continue
        judge = OwnJudge(evidence, judgements, name, estimator)
        alone = judge.outcome((name,))
        in_group = judge.outcome(tuple(n for n in evidence.names if n in group_of[name]))
        with_everyone = judge.outcome(evidence.names)
        results[name] = OwnResults(
            baseline=estimator.baseline[0],
            alone=_score(alone),
            in_group=_score(in_group),
            with_everyone=_score(with_everyone),
            gain_in_group=_gain(judge, in_group, alone),
            gain_with_everyone=_gain(judge, with_everyone, alone),
            personal=_personal(judge, alone),
        )
    return results


def with_own_results(member: Member, own: OwnResults | None) -> Member:
    """Return a member's results with those by its own holdout, if there are any."""
    if own is None:
        return member
    gain = own.gain_with_everyone
    update = {"own": own, "own_gain": gain.gain, "own_gain_interval": gain.interval}
    return member.model_copy(update=update)


def cross_site(evidence: Evidence, sites: Sequence[str]) -> CrossSite | None:
    """Return the teachers' and the final models' scores on these members' holdouts, if any."""
    if not sites:
        return None
    judgements = evidence.all_judgements
    subjects = [*map(Subject.teacher, evidence.names), *latest_finals(judgements)]
    by_site = [judgements.own_scores(evidence.metric, name, subjects)[:, 0] for name in sites]
    models = []
    for subject, scores in zip(subjects, zip(*by_site, strict=True), strict=True):
        kind: Literal["teacher", "final"] = "final" if subject.kind == "final" else "teacher"
        known = tuple(score if math.isfinite(score) else None for score in scores)
        models.append(JudgedModel(kind=kind, members=subject.members, scores=known))
    return CrossSite(sites=tuple(sites), models=tuple(models))


def _score(outcome: Outcome) -> OwnScore:
    return OwnScore(score=outcome.scores[0], is_measured=outcome.is_measured)


def _gain(judge: OwnJudge, outcome: Outcome, reference: Outcome) -> OwnGain:
    gain, error = judge.gain(outcome, reference)
    return OwnGain(
        gain=gain,
        interval=(gain - REACH * error, gain + REACH * error),
        is_measured=outcome.is_measured and reference.is_measured,
    )


def _personal(judge: OwnJudge, alone: Outcome) -> Personal | None:
    models = judge.personal()
    if models is None:
        return None
    personal, joint = models
    return Personal(
        score=personal.scores[0],
        over_joint=_gain(judge, personal, joint),
        over_alone=_gain(judge, personal, alone),
    )
