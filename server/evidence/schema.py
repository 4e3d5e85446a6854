"""The evidence: what round one collects. The report follows from it, with no member present."""

from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
from pydantic import BaseModel, model_validator

from fedtally.common.protocol.failures import Failure
from fedtally.common.protocol.receipts import AnswerKind, RequestsSent, hash_of_arrays
from fedtally.common.protocol.requests import Profile
from fedtally.common.study.rules import Rules, settings_of
from fedtally.common.study.settings import Settings
from fedtally.common.study.versions import Formula
from fedtally.common.tasks.metrics import effective_count
from fedtally.common.util.arrays import Arrays, Floats, Integers
from fedtally.common.util.build import Build
from fedtally.server.evidence.prototypes import Prototypes

EvidenceKind = Literal["teachers", "fedavg"]


class EvidenceMetadata(BaseModel, frozen=True):
    """All of the evidence that is not arrays. It is stored as minutes.json."""

    format: Literal[2] = 2
    fedtally_version: str
    source_hash: str | None
    versions: dict[Formula, int]
    """The version of each formula that the results are to be computed by."""
    profiles: dict[str, Profile]
    """The scored members, in the order of the prototypes."""
    failures: dict[str, Failure]
    agreed: Rules
    """The rules that the study's hash covers."""
    rules: Rules
    """The rules in force when the members answered."""
    requests: dict[str, RequestsSent]
    """What each scored member was asked, to compare with its receipt."""
    teacher_hashes: dict[str, str]
    teacher_accuracy: dict[str, float]
    teacher_travel: dict[str, float]
    """Each teacher's update norm: the distance of its weights from the initial model's."""
    extractor_accuracy: float
    validation_counts: tuple[int, ...]
    labelled: bool
    """False if the validation labels were guessed."""
    device: str

    @model_validator(mode="after")
    def _rules_are_settings(self) -> Self:
        settings_of(self.rules)
        return self

    @property
    def settings(self) -> Settings:
        """The settings in force when the members answered."""
        return settings_of(self.rules)

    @property
    def build(self) -> Build:
        """The fedtally that collected the evidence."""
        return Build(fedtally_version=self.fedtally_version, source_hash=self.source_hash)


@dataclass(frozen=True)
class Probe:
    """Everyone's data under the probe, a feature extractor that never saw the validation set."""

    prototypes: Prototypes
    features: Floats
    """Validation examples x features."""
    labels: Integers
    """The validation set's labels, or the guesses that stand in for them."""


@dataclass(frozen=True)
class Evidence:
    """Everything that round one learned about the members."""

    metadata: EvidenceMetadata
    prototypes: Prototypes
    """Under the student's features."""
    validation_means: Floats
    """Classes x features, under the student's features too."""
    probe: Probe
    predictions: Floats | None
    """Teachers x validation examples x classes, as probabilities. None without teachers."""

    @property
    def examples(self) -> Integers:
        """Each scored member's number of examples."""
        return np.array([profile.examples for profile in self.metadata.profiles.values()])

    @property
    def effective_validation(self) -> float:
        """The validation set's effective size, which is less if the metric weights examples."""
        return effective_count(self.probe.labels, self.metadata.settings.valuation.metric)

    def sent_by(self, name: str) -> dict[AnswerKind, str]:
        """Return the hash of each answer that a member is scored on, as its receipt has them."""
        row = self.prototypes.names.index(name)
        profile = self.metadata.profiles[name]
        hashes: dict[AnswerKind, str] = {"counts": hash_of_arrays(profile.arrays())}
        if name in self.metadata.teacher_hashes:
            hashes["teacher"] = self.metadata.teacher_hashes[name]
        prototypes: Arrays = {
            "means": np.stack([self.prototypes.means[row], self.probe.prototypes.means[row]]),
            "counts": self.prototypes.counts[row],
        }
        return hashes | {"prototypes": hash_of_arrays(prototypes)}
