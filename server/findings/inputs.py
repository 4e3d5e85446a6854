"""Tells faulty inputs from a population that differs, and knows which findings they explain.

docs/findings.md, "Faulty inputs", has the rules.
"""

from dataclasses import dataclass
from typing import Final, Self, cast

from fedtally.common.data.examples import ColumnAnomaly
from fedtally.common.protocol.requests import Profile
from fedtally.common.study.settings import Settings
from fedtally.server.evidence.schema import ClassEvidence, Evidence
from fedtally.server.findings.columns import column_differences, column_observations, often_missing
from fedtally.server.findings.data_review import DataReview
from fedtally.server.findings.observations import compared_with, finding_of, observe
from fedtally.server.results.schema import Finding

# These put values where the model has seen none, which misleads it whatever the column.
_WILD: Final = (ColumnAnomaly.HIGH, ColumnAnomaly.LOW, ColumnAnomaly.LARGER)
_WILD_IN_SOME_ROWS: Final = (ColumnAnomaly.STRAYS, ColumnAnomaly.TWO_SCALES)
# These leave some of a column's values sound.
_PARTIAL: Final = (*_WILD_IN_SOME_ROWS, ColumnAnomaly.OFTEN_MISSING, ColumnAnomaly.PARTLY_UNKNOWN)
_LOST_IF_PARTIAL: Final = 0.5
# Odd columns explain a finding if they carry this much of the signal, and of what seems missing.
_MIN_LOST: Final = 0.05
_MIN_LOST_OF_SHORTFALL: Final = 1 / 3
# The size of a sample isn't recorded, so a small one is assumed.
_SAMPLE_ROWS: Final = 40


@dataclass(frozen=True)
class _Damage:
    """What a member's faulty inputs can have done to the checks of its labels."""

    is_gross: bool
    """Its images are ruined, or its prototypes lie far from every class."""
    lost_signal: float
    """The fraction of what the inputs tell of the targets that is in its odd columns."""
    classes: int
    slope: float | None
    """The separation of its labels, if its prototypes give one."""

    @classmethod
    def of(cls, review: DataReview, profile: Profile, evidence: Evidence) -> Self:
        return cls(
            is_gross=bool(profile.image_anomaly) or any(map(_is_gross_shift, review.findings)),
            lost_signal=_lost_signal(profile.oddities, evidence),
            classes=len(profile.counts),
            slope=review.slope,
        )

    def explains(self, finding: Finding) -> bool:
        """Tell whether a member with sound labels could have got this finding by its inputs."""
        if finding.kind == "inconsistent" and finding.observations[0].code != "untrained-teacher":
            return self.is_gross or self.lost_signal >= _MIN_LOST_OF_SHORTFALL
        if not finding.is_about_labels or (self.classes > 2 and _is_mutual_swap(finding)):
            return False
        if self.is_gross:
            return True
        if finding.kind == "swapped-classes" and self.classes <= 2:
            return False  # a broken column blurs the targets, and doesn't turn them round
        needed = _MIN_LOST_OF_SHORTFALL * self._shortfall(finding)
        return self.lost_signal >= max(_MIN_LOST, needed)

    def _shortfall(self, finding: Finding) -> float:
        """Return the fraction of the signal that seems lacking, or 0 if that is unknown."""
        if self.slope is not None:
            return min(1, 1 - self.slope)
        seen = finding.observations[0]
        is_of_teachers = seen.code in ("weak-teacher", "unpredictable-targets")
        return 1 - cast(float, seen.parameters["fraction"]) if is_of_teachers else 0


def review_inputs(review: DataReview, name: str, evidence: Evidence, settings: Settings) -> None:
    """Add a member's faulty inputs and its notes, and withhold the findings that they explain."""
    profile = evidence.metadata.profiles[name]
    damage = _Damage.of(review, profile, evidence)
    explained = [finding for finding in review.findings if damage.explains(finding)]
    review.findings = [finding for finding in review.findings if finding not in explained]

    faults = column_observations(profile, settings)
    usual_rows = len(evidence.targets) or _SAMPLE_ROWS
    differences = list(column_differences(profile, settings, usual_rows))
    # Sites measure different things, which is a fault only if it keeps labels from being checked.
    (faults if explained else differences).extend(often_missing(profile, settings))
    if not evidence.metadata.has_validation:
        faults = [compared_with("sample", seen) for seen in faults]
        differences = [compared_with("sample", seen) for seen in differences]
    if profile.image_anomaly:
        faults.append(observe("odd-images", anomaly=profile.image_anomaly.name.lower()))
    if faults:  # which name the cause of a shift, and so say more than it does
        review.findings = [f for f in review.findings if not _is_gross_shift(f)]
        review.notes = []
    if differences:
        review.notes = [finding_of("shift", (), differences)]

    closing = []
    if (explained or damage.is_gross) and not any(f.is_about_labels for f in review.findings):
        closing.append(observe("labels-unchecked", task=settings.data.task))
        review.labels = None
        review.unchecked = ("labels", *review.unchecked)
    review.add_to_shift(faults, closing)


def _lost_signal(anomalies: tuple[ColumnAnomaly, ...], evidence: Evidence) -> float:
    """Return the fraction of the signal that these columns' anomalies can have destroyed."""
    # Wild rows that matter would show in prototypes as a gross shift. A teacher gives no such sign.
    has_prototypes = isinstance(evidence, ClassEvidence) and evidence.judged_on == "validation"
    wild = _WILD if has_prototypes else _WILD + _WILD_IN_SOME_ROWS
    if any(anomaly in wild for anomaly in anomalies):
        return 1
    # With no validation set to measure them on, any column that is wholly broken may be the key.
    signals = evidence.metadata.column_signals or [
        1 / len(anomalies) if anomaly in _PARTIAL else 1 for anomaly in anomalies
    ]
    return sum(
        signal * (_LOST_IF_PARTIAL if anomaly in _PARTIAL else 1)
        for anomaly, signal in zip(anomalies, signals, strict=True)
        if anomaly
    )


def _is_gross_shift(finding: Finding) -> bool:
    return finding.observations[0].code == "feature-shift"


def _is_mutual_swap(finding: Finding) -> bool:
    """Tell whether two labels each look like the other, which no fault of the inputs gives."""
    pairs = [
        (seen.parameters["label"], seen.parameters["looks_like"])
        for seen in finding.observations
        if seen.code == "label-looks-like"
    ]
    return finding.kind == "swapped-classes" and any((b, a) in pairs for a, b in pairs)
