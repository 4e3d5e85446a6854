"""How well each teacher does on each holdout: docs/findings.md, "Without a validation set".

A *skill* is 0 for guessing, and 1 for a perfect score. Every array here is teachers x judges x
targets, with NaN for unknown.
"""

from dataclasses import dataclass
from typing import Final, Self

import numpy as np
from scipy.special import erf

from fedtally.common.tasks.metrics.c_index import CIndex
from fedtally.common.tasks.metrics.dice import Dice
from fedtally.common.tasks.metrics.disclosure.base import quotient
from fedtally.common.tasks.metrics.disclosure.ranks import OddsRuns
from fedtally.common.tasks.metrics.r2 import R2
from fedtally.common.tasks.multi_label import MultiLabel
from fedtally.common.tasks.regression import Regression
from fedtally.common.util.arrays import Arrays, Booleans, Floats
from fedtally.server.evidence.judgements import Judgements, Subject
from fedtally.server.evidence.schema import Evidence

# A teacher knows a judge's class if it had at least this fraction of the judge's frequency of it.
_KNOWN_CLASS: Final = 0.25
# It is of use to a judge if it knows the classes of this fraction of the judge's examples.
_KNOWN_EXAMPLES: Final = 0.9
# Two members' targets are alike if their frequencies, or their means in deviations, are this near.
_ALIKE_FREQUENCIES: Final = 0.15
_ALIKE_MEANS: Final = 0.3
# Predictions that would explain a fraction of the variance score -3 times that when inverted.
_INVERTED_R2: Final = 3


@dataclass(frozen=True)
class Skills:
    """Each teacher's skill on each member's holdout, between two bounds.

    Members' mixes of targets differ, which costs a teacher some of its score and is no fault. A
    check holds only `at_most` against a member, and expects of it only what others have `at_least`.
    """

    at_least: Floats
    at_most: Floats
    errors: Floats
    """The standard errors that are due to the judge's holdout."""
    mirrored: Floats
    """`at_most`, scaled so that inverting a teacher would negate it. NaN if that can't be done."""
    is_bounded: bool = True
    """False if the metric has no perfect score, so that a skill is in the metric's own unit."""

    @classmethod
    def of(cls, evidence: Evidence) -> "Skills":
        """Read the members' judgements. Only a ranking metric gives a target for each output."""
        judgements = evidence.judgements or Judgements()
        if isinstance(evidence.metadata.settings.metric.disclosure, OddsRuns):
            return _of_runs(evidence, judgements)
        return _of_scores(evidence, judgements)

    def averaged(self) -> Self:
        """Return each teacher's mean skill over the targets that a judge has, as one target."""
        counts = np.isfinite(self.errors).sum(axis=2, keepdims=True).astype(np.float64)
        at_least, at_most, variances, mirrored = (
            quotient(np.nansum(each, axis=2, keepdims=True), counts)
            for each in (self.at_least, self.at_most, self.errors**2, self.mirrored)
        )
        errors = np.sqrt(quotient(variances, counts))
        return type(self)(at_least, at_most, errors, mirrored, self.is_bounded)


def _of_runs(evidence: Evidence, judgements: Judgements) -> Skills:
    """Return twice each output's AUROC less 1, which the mix of classes doesn't change."""
    names = evidence.names
    [_, outputs, *_], _ = evidence.metadata.settings.metric.disclosed_layout(1, 1)["counts"]
    skills, errors = np.full((2, len(names), len(names), outputs), np.nan)
    for judge, name in enumerate(names):
        judged = [t for t in range(len(names)) if judgements.has_judged(name, _teacher(names, t))]
        if judged:
            runs = judgements.statistics(name, [_teacher(names, t) for t in judged])
            skills[judged, judge], errors[judged, judge] = _rank_skills(runs)
    return Skills(skills, skills, errors, skills)


def _rank_skills(runs: Arrays) -> tuple[Floats, Floats]:
    """Return skills and their errors, teachers x outputs, taking each run to be normal."""
    counts, means, spreads = (runs[k].astype(np.float64) for k in ("counts", "means", "spreads"))
    # These are teachers x outputs x the negatives' runs x the positives'.
    gaps = means[:, :, 1, None] - means[:, :, 0, :, None]
    widths = np.hypot(spreads[:, :, 1, None], spreads[:, :, 0, :, None]).clip(min=1e-6)
    pairs = counts[:, :, 1, None] * counts[:, :, 0, :, None]
    total = pairs.sum(axis=(2, 3))
    skills = quotient((pairs * erf(gaps / widths / np.sqrt(2))).sum(axis=(2, 3)), total)
    # Mann and Whitney's error for a teacher without skill, which is about the largest.
    return skills, np.sqrt(quotient(counts.sum(axis=(2, 3)) + 1, 3 * total))


def _of_scores(evidence: Evidence, judgements: Judgements) -> Skills:
    """Measure each teacher's own score from that of a constant answer on the same holdout."""
    metric = evidence.metadata.settings.metric
    names = evidence.names
    teachers = [Subject.teacher(name) for name in names]
    start = [Subject(kind="start")]
    scores, errors = np.full((2, len(names), len(names)), np.nan)
    constant = np.full(len(names), np.nan)
    for judge, name in enumerate(names):
        if judgements.has_judged(name, start[0]):
            own = judgements.own_scores(metric, name, teachers)
            constant[judge] = metric.merged_constant_scores([judgements.statistics(name, start)])[0]
            # The bootstrap sees no error where every example is right, so one's worth is added.
            one_example = (metric.score_range[1] < np.inf) / judgements.holdout_size(name)
            scores[:, judge], errors[:, judge] = own[:, 0], np.hypot(own.std(axis=1), one_example)

    lowest, highest = metric.score_range
    is_bounded = highest < np.inf
    span = highest - constant if is_bounded else np.ones(len(names))
    at_least = quotient(scores - constant, span)
    # For `at_most`: the score of a sound teacher that has learned nothing but its own mix of
    # targets, and how far below that a perfect one falls when it is inverted.
    guessing, depth = constant, constant - lowest
    is_comparable = np.ones(scores.shape, dtype=bool)
    if metric.is_accuracy:
        mixes = _frequencies(evidence)
        guessing = depth = _accuracy_of_guessing(mixes, metric.name == "balanced-accuracy")
        span = highest - guessing
        knows = mixes[:, None] >= _KNOWN_CLASS * mixes
        is_comparable = (knows * mixes).sum(axis=2) >= _KNOWN_EXAMPLES * mixes.sum(axis=1)
    elif isinstance(metric, Dice):
        guessing = depth = _dice_of_guessing(_summaries(evidence)[:, 1:])
        span = highest - guessing
    elif isinstance(metric, R2):
        guessing, depth = -np.square(_offsets(evidence)), _INVERTED_R2 * span
    elif not isinstance(metric, CIndex):
        # A teacher that is merely too sure of itself may score far below guessing.
        depth, is_comparable = np.nan * span, _are_alike(evidence)

    gains = np.where(is_comparable, scores - guessing, np.nan)
    return Skills(
        at_least=np.where(is_comparable, at_least, np.nan)[:, :, None],
        at_most=quotient(gains, span)[:, :, None],
        errors=quotient(errors + 0 * gains, span)[:, :, None],
        mirrored=quotient(gains, depth)[:, :, None],
        is_bounded=is_bounded,
    )


def _accuracy_of_guessing(mixes: Floats, is_balanced: bool) -> Floats:
    """Return the lower of two: answering by the teacher's own mix, and with its commonest class."""
    if is_balanced:
        chances = 1 / np.count_nonzero(mixes, axis=1).clip(min=2)
        return np.tile(chances, (len(mixes), 1))
    guessing: Floats = np.minimum(mixes @ mixes.T, mixes.T[mixes.argmax(axis=1)])
    return guessing


def _dice_of_guessing(fractions: Floats) -> Floats:
    """Return the Dice of marking pixels at random. `fractions` is members x foreground classes."""
    teachers = fractions[:, None]
    by_class = quotient(2 * teachers * fractions, teachers + fractions, 0)
    return quotient(by_class.sum(axis=2), np.count_nonzero(fractions, axis=1).astype(np.float64))


def _teacher(names: tuple[str, ...], member: int) -> Subject:
    return Subject.teacher(names[member])


def _frequencies(evidence: Evidence) -> Floats:
    """Return each class's fraction of each member's examples: members x classes."""
    counts = np.array([profile.counts for profile in evidence.metadata.profiles.values()])
    frequencies: Floats = counts / evidence.examples[:, None]
    return frequencies


def _summaries(evidence: Evidence) -> Floats:
    return np.array([profile.summary for profile in evidence.metadata.profiles.values()])


def _offsets(evidence: Evidence) -> Floats:
    """Return how far a teacher's mean target is from a judge's, in the judge's deviations."""
    means, deviations = _summaries(evidence).T
    return quotient(np.abs(means[:, None] - means), deviations)


def _are_alike(evidence: Evidence) -> Booleans:
    """Tell, for teachers x judges, whether the two members' targets are distributed alike."""
    task = evidence.metadata.settings.data.task_type
    if isinstance(task, Regression):
        return _offsets(evidence) <= _ALIKE_MEANS
    if task.has_classes:
        mixes = _frequencies(evidence)
        gaps = np.abs(mixes[:, None] - mixes).sum(axis=2) / 2
    elif isinstance(task, MultiLabel):
        yes, no = np.hsplit(_summaries(evidence), 2)
        mixes = quotient(yes, yes + no, 0)
        gaps = np.abs(mixes[:, None] - mixes).max(axis=2)
    else:
        gaps = np.zeros((len(evidence.names),) * 2)
    are_alike: Booleans = gaps <= _ALIKE_FREQUENCIES
    return are_alike
