"""What round one collects. The report follows from this alone, with no member present."""

from dataclasses import dataclass

import numpy as np
from pydantic import BaseModel

from fedtally.common.protocol.failures import Failure
from fedtally.common.protocol.receipts import AnswerKind, hash_of_arrays
from fedtally.common.protocol.requests import Profile
from fedtally.common.study.rules import Rules, settings_of
from fedtally.common.study.settings import Settings
from fedtally.common.tasks.metrics import effective_count
from fedtally.common.util.arrays import Arrays, Floats, Integers
from fedtally.server.evidence.prototypes import Prototypes


class EvidenceMetadata(BaseModel, frozen=True):
    """The part of the evidence that is not arrays."""

    profiles: dict[str, Profile]
    """The scored members, in the order of the prototypes."""
    failures: dict[str, Failure]
    agreed: Rules
    """What the study's hash covers."""
    rules: Rules
    """Those in force when the members answered."""
    teacher_hashes: dict[str, str]
    teacher_accuracy: dict[str, float]
    teacher_travel: dict[str, float]
    """The distance of each teacher's weights from the initial model's."""
    extractor_accuracy: float
    validation_counts: tuple[int, ...]
    labelled: bool
    """False if the validation labels were guessed."""
    device: str

    @property
    def settings(self) -> Settings:
        return settings_of(self.rules)


@dataclass(frozen=True)
class Probe:
    """Everyone's data under features that, unlike the student's, never saw the validation set."""

    prototypes: Prototypes
    features: Floats
    """Validation examples x features."""
    labels: Integers


@dataclass(frozen=True)
class Evidence:
    metadata: EvidenceMetadata
    prototypes: Prototypes
    """Under the student's features, as are `validation_means`."""
    validation_means: Floats
    probe: Probe
    predictions: Floats | None
    """Teachers x validation examples x classes, as probabilities. `space-avg` has no teachers."""

    @property
    def examples(self) -> Integers:
        return np.array([profile.examples for profile in self.metadata.profiles.values()])

    @property
    def effective_validation(self) -> float:
        """Fewer than the validation examples, if the metric leans on the few of a small class."""
        return effective_count(self.probe.labels, self.metadata.settings.valuation.metric)

    def sent_by(self, name: str) -> dict[AnswerKind, str]:
        """The hashes that the member's receipt has, if this is what it sent."""
        row = self.prototypes.names.index(name)
        means = np.stack([self.prototypes.means[row], self.probe.prototypes.means[row]])
        hashes: dict[AnswerKind, str] = {
            "counts": hash_of_arrays(self.metadata.profiles[name].arrays())
        }
        if name in self.metadata.teacher_hashes:
            hashes["teacher"] = self.metadata.teacher_hashes[name]
        prototypes: Arrays = {"means": means, "counts": self.prototypes.counts[row]}
        return hashes | {"prototypes": hash_of_arrays(prototypes)}
