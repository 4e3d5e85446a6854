"""Signs that a member trained on validation examples, from round one's usual answers alone.

See "In a deployment" in docs/overlap.md.
"""

from collections.abc import Sequence
from typing import Final

import numpy as np

from fedtally.common.tasks.ensembles import Ensembles
from fedtally.common.tasks.metrics.bootstrap import bootstrap_weightings
from fedtally.common.tasks.metrics.registry import METRICS
from fedtally.common.util.arrays import Booleans, Floats, principal_axes
from fedtally.server.evidence.schema import ClassEvidence, Evidence, Probe
from fedtally.server.findings.geometry import Geometry
from fedtally.server.findings.observations import observe, to_nearest_five_percent
from fedtally.server.results.schema import Finding, Observation

# The squared distance of its prototypes, as a fraction of what a separate sample would give.
_MAX_DISTANCE_RATIO: Final = 0.65
_FALSE_ALARMS_PER_RUN: Final = 0.005
# A teacher's error, as a fraction of its best rival's. Without classes, rivals are weaker.
_MAX_ERROR_RATIO: Final = 0.65
_MAX_ERROR_RATIO_WITHOUT_CLASSES: Final = 0.5
_Z_SCORE: Final = 3.5
_RESAMPLES: Final = 50
_FEWEST_PEERS: Final = 2
_FEWEST_EXAMPLES: Final = 30
_EXAMPLES_PER_AXIS: Final = 10
_HARMLESS_KINDS: Final = ("missing-classes", "few-examples", "duplicate")


def signs_of_overlap(
    evidence: Evidence, findings: Sequence[Sequence[Finding]]
) -> dict[int, list[Observation]]:
    """Return the signs of each member that has any, by its index, given everyone's findings."""
    signs: dict[int, list[Observation]] = {}
    if isinstance(evidence, ClassEvidence):
        geometry = Geometry.of(evidence.probe)
        max_p_value = _FALSE_ALARMS_PER_RUN / len(evidence.names)
        ratios, p_values, _ = geometry.closeness(
            geometry.validation_means, geometry.validation_counts
        )
        are_close = (ratios < _MAX_DISTANCE_RATIO) & (p_values < max_p_value)
        for member in np.flatnonzero(are_close).tolist():
            signs[member] = [observe("close-to-validation")]
    if evidence.predictions is not None:
        is_sound = np.array([all(f.kind in _HARMLESS_KINDS for f in each) for each in findings])
        for member, saving in _unexplained_savings(evidence, is_sound).items():
            seen = observe("unexplained-teacher", saving=to_nearest_five_percent(saving))
            signs.setdefault(member, []).append(seen)
    return signs


def _unexplained_savings(evidence: Evidence, is_sound: Booleans) -> dict[int, float]:
    """Return the fraction of its best rival's error that a teacher saves, where that is too much.

    A teacher's peers are the other sound members. It is compared only on the examples that they
    together have as much data for. Its rivals are their teachers, their ensemble, and with classes
    a linear model of the validation set itself, which knows its population as no member need.
    """
    assert evidence.predictions is not None
    targets = evidence.targets
    task = evidence.metric.task
    metric = METRICS[task.metrics[0]](task)
    weightings = bootstrap_weightings(targets, metric, _RESAMPLES, evidence.metadata.settings.seed)
    ensembles = Ensembles(evidence.predictions, task)

    def errors(predictions: Floats, rows: Booleans) -> Floats:
        """Return how far each model is from a perfect score on these rows: models x weightings."""
        statistics = metric.statistics(predictions[:, rows], targets[rows])
        scores = metric.scores(statistics, targets[rows], weightings[rows])
        return metric.score_range[1] - scores

    other_rivals = []
    max_ratio = _MAX_ERROR_RATIO_WITHOUT_CLASSES
    if isinstance(evidence, ClassEvidence):
        other_rivals = [_fitted_to_itself(evidence.probe)[None]]
        max_ratio = _MAX_ERROR_RATIO

    savings = {}
    for member in range(len(evidence.names)):
        is_peer = is_sound & (np.arange(len(is_sound)) != member)
        rows = _rows_that_peers_know(evidence, member, is_peer)
        if is_peer.sum() < _FEWEST_PEERS or rows.sum() < _FEWEST_EXAMPLES:
            continue
        [own] = errors(evidence.predictions[member, None], rows)
        together = ensembles.predictions(np.where(is_peer, evidence.examples, 0.0)[None])
        rivals = errors(np.concatenate([together, *other_rivals]), rows)
        if own[0] >= max_ratio * rivals[:, 0].min():  # as for most, so their peers needn't be tried
            continue
        rivals = np.vstack([rivals, errors(evidence.predictions[is_peer], rows)])
        gaps = rivals - own
        is_far_ahead = own[0] < max_ratio * rivals[:, 0]
        if (is_far_ahead & (gaps[:, 0] > _Z_SCORE * gaps[:, 1:].std(axis=1))).all():
            savings[member] = float(1 - own[0] / rivals[:, 0].min())
    return savings


def _rows_that_peers_know(evidence: Evidence, member: int, is_peer: Booleans) -> Booleans:
    """Tell for which validation examples the peers have as much data as the member has."""
    if isinstance(evidence, ClassEvidence):
        counts = evidence.prototypes.counts
        is_known: Booleans = (counts[is_peer].sum(axis=0) >= counts[member])[evidence.targets]
        return is_known
    has_enough = evidence.examples[is_peer].sum() >= evidence.examples[member]
    return np.full(len(evidence.targets), has_enough)


def _fitted_to_itself(probe: Probe) -> Floats:
    """Return a least-squares fit of the validation set's classes: examples x classes."""
    features = probe.features.astype(np.float64)
    axes = principal_axes(features, len(features) // _EXAMPLES_PER_AXIS)
    inputs = np.column_stack([features @ axes, np.ones(len(features))])
    classes = np.eye(probe.prototypes.counts.shape[1])[probe.labels]
    fitted: Floats = inputs @ np.linalg.lstsq(inputs, classes)[0]
    return fitted
