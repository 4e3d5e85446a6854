"""The evidence: what round one collects. The report follows from it, with no member present."""

from dataclasses import dataclass, field
from typing import Literal, Self

import numpy as np
from pydantic import BaseModel, NonNegativeInt, PositiveInt, model_validator

from fedtally.common.data.overlap.schema import Overlap
from fedtally.common.privacy.plan import Plan
from fedtally.common.protocol.failures import Failure
from fedtally.common.protocol.receipts import AnswerName, RequestsSent, hash_of_arrays
from fedtally.common.protocol.requests import Embed, Profile
from fedtally.common.study.judge import JudgedOn
from fedtally.common.study.rules import Rules, settings_of
from fedtally.common.study.settings import Settings
from fedtally.common.study.versions import Formula
from fedtally.common.tasks.metrics.metric import Metric
from fedtally.common.tasks.targets import Targets
from fedtally.common.util.arrays import Arrays, Floats, Integers
from fedtally.common.util.build import Build
from fedtally.common.util.models import same_as
from fedtally.server.evidence.judgements import Answer, Judgements
from fedtally.server.evidence.noise import PrototypeNoise
from fedtally.server.evidence.own_scores import OwnScores
from fedtally.server.evidence.panel import Panel
from fedtally.server.evidence.parts import Part
from fedtally.server.evidence.prototypes import Prototypes

EvidenceKind = Literal["teachers", "fedavg"]


class ModelSize(BaseModel, frozen=True):
    """How large the study's model is, which the cost of retraining follows from."""

    weights: PositiveInt
    """The number of values that are sent for one model."""
    operations: NonNegativeInt
    """The floating-point operations of a forward pass, for one example."""


class ReuseRecord(BaseModel, frozen=True):
    """What round one could take of an earlier run. A reason of None means that nothing hindered."""

    evidence_hash: str
    """The earlier run's."""
    why_not_teachers: dict[str, str | None]
    """For each member that has a teacher."""
    why_not_trainings: str | None


class EvidenceMetadata(BaseModel, frozen=True):
    """All of the evidence that is not arrays. It is stored as minutes.json."""

    format: Literal[2] = 2
    fedtally_version: str
    source_hash: str | None
    versions: dict[Formula, int]
    """The version of each formula that the results are to be computed by."""
    profiles: dict[str, Profile]
    """The scored members, in the order of the prototypes."""
    fingerprints: dict[str, str] = {}
    """Of the data that gave all of a scored member's answers. Release 0.1.0 sends none."""
    limits: dict[str, int] = {}
    """The most coalitions to retrain with, of each member that had a limit in round one."""
    failures: dict[str, Failure]
    agreed: Rules
    """The rules that the study's hash covers."""
    rules: Rules
    """The rules in force when the members answered."""
    requests: dict[str, RequestsSent]
    """What each scored member was asked, to compare with its receipt."""
    start_hash: str | None = None
    """Of the model that the teachers started from. None in evidence by release 0.1.0."""
    teacher_hashes: dict[str, str]
    teacher_accuracy: dict[str, float]
    """Empty if examples have no class."""
    teacher_score: dict[str, float] = same_as("teacher_accuracy")
    """By the study's metric."""
    teacher_travel: dict[str, float]
    """Each teacher's update norm: the distance of its weights from the initial model's."""
    extractor_accuracy: float | None
    validation_counts: tuple[int, ...]
    labelled: bool
    """False if the validation labels were guessed."""
    judged_on: JudgedOn = "validation"
    """What scores the teachers and the coalitions."""
    average_score: float | None = None
    """The validation score of the teachers' average, if members judged that model."""
    column_signals: tuple[float, ...] = ()
    """For each of a table's columns, its fraction of what the validation inputs tell of targets."""
    device: str
    model_size: ModelSize | None = None
    """None in evidence by release 0.1.0."""
    overlaps: tuple[Overlap, ...] = ()
    """What a simulation found by comparing the members' records. No share depends on it."""
    is_noise_seeded: bool = False
    """Whether a budget's noise followed from the seed, as in a simulation, and so hid nothing."""
    reuse: ReuseRecord | None = None
    """None unless the run was started with `--from`."""

    @model_validator(mode="after")
    def _rules_are_settings(self) -> Self:
        settings_of(self.rules)
        return self

    @property
    def settings(self) -> Settings:
        """The settings in force when the members answered."""
        return settings_of(self.rules)

    @property
    def privacy_plan(self) -> Plan | None:
        """How round one divided the privacy budget, or None if there was none."""
        return Plan.of(self.rules)

    @property
    def has_validation(self) -> bool:
        """Whether there was a validation set. With labels, it is always the judge."""
        return self.judged_on == "validation" or not self.labelled

    @property
    def prototype_noise(self) -> PrototypeNoise:
        """The noise on the probe's prototypes, if members were asked for any."""
        if self.settings.privacy.epsilon is None:
            return PrototypeNoise()
        sent = next(iter(self.requests.values()))["prototypes"]
        return PrototypeNoise.of(self.rules, Embed.model_validate(sent, strict=False))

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
    noise: PrototypeNoise = field(default_factory=PrototypeNoise)
    """What a privacy budget has added to the prototypes."""


@dataclass(frozen=True, kw_only=True)
class Evidence:
    """Everything that a run has learned about the members."""

    metadata: EvidenceMetadata
    targets: Targets
    """The validation set's as the task keeps them, or guesses. Empty without such a set."""
    predictions: Floats | None
    """Teachers x validation examples x outputs, such as probabilities. None without either."""
    start_predictions: Floats | None = None
    """The same for several draws of the starting model, if values count from it."""
    own_metric: Metric | None = None
    """The study's own metric, with its function, where task.py is at hand. It is never stored."""
    own_scores: OwnScores | None = None
    """What that metric has answered so far. None under a built-in metric."""
    judgements: Judgements | None = None
    """What members said of round one's models, by their holdouts. None without holdouts."""
    parts: tuple[Part, ...] = ()
    """What the later rounds have added, in order. Round one's report has none."""

    @property
    def metric(self) -> Metric:
        """The study's metric."""
        return self.own_metric or self.metadata.settings.metric

    @property
    def names(self) -> tuple[str, ...]:
        """The scored members, in the order of the arrays."""
        return tuple(self.metadata.profiles)

    @property
    def examples(self) -> Integers:
        """Each scored member's number of examples."""
        return np.array([profile.examples for profile in self.metadata.profiles.values()])

    @property
    def judged_on(self) -> JudgedOn:
        """What judges the models by which members are valued."""
        return self.metadata.judged_on

    @property
    def limits(self) -> dict[str, int]:
        """The members' limits on retraining, as the latest part or else round one found them."""
        return (self.parts[-1].metadata if self.parts else self.metadata).limits

    @property
    def all_judgements(self) -> Judgements:
        """What members said in round one, and then for each later part."""
        first = self.judgements or Judgements()
        return first.joined(*(part.judgements for part in self.parts))

    @property
    def panel(self) -> Panel | None:
        """The members whose merged holdouts judged round one. None if the validation set did."""
        if self.judged_on == "validation" or self.judgements is None:
            return None
        return Panel.of_everyone(self.judgements, self.names)

    @property
    def judging_examples(self) -> int:
        """The number of examples that judged round one: the validation set's, or the holdouts'."""
        panel = self.panel
        return panel.examples if panel else len(self.targets)

    def requests_to(self, name: str) -> RequestsSent:
        """Return the request that each of the answers in `sent_by` replied to."""
        evaluations = {key: answer.request for key, answer in self._evaluations(name).items()}
        return self.metadata.requests[name] | evaluations

    def _evaluations(self, name: str) -> dict[AnswerName, Answer]:
        answers = [each for each in self.all_judgements.answers.get(name, ()) if each.is_receipted]
        return {f"evaluation {number}": answer for number, answer in enumerate(answers, start=1)}

    def sent_by(self, name: str) -> dict[AnswerName, str]:
        """Return the hash of each answer that a member is scored on, as its receipt has them."""
        profile = self.metadata.profiles[name]
        hashes: dict[AnswerName, str] = {"counts": hash_of_arrays(profile.arrays())}
        if name in self.metadata.teacher_hashes:
            hashes["teacher"] = self.metadata.teacher_hashes[name]
        evaluations = self._evaluations(name)
        return hashes | {key: hash_of_arrays(answer.arrays) for key, answer in evaluations.items()}


@dataclass(frozen=True, kw_only=True)
class ClassEvidence(Evidence):
    """The evidence of a task whose examples each have one class, which adds SPACE's prototypes."""

    prototypes: Prototypes
    """Under the student's features, or the probe's if the study turns SPACE off."""
    validation_means: Floats
    """Classes x features, under the same features."""
    probe: Probe

    def sent_by(self, name: str) -> dict[AnswerName, str]:
        """Return the hashes of a member's answers, with that of its prototypes."""
        row = self.names.index(name)
        means = [self.probe.prototypes.means[row]]
        if self.metadata.settings.valuation.space:
            means.insert(0, self.prototypes.means[row])
        prototypes: Arrays = {
            "means": np.stack(means),
            "counts": self.prototypes.counts[row],
        }
        return super().sent_by(name) | {"prototypes": hash_of_arrays(prototypes)}


def with_classes(evidence: Evidence) -> ClassEvidence:
    """Return evidence that the study's settings guarantee to have prototypes."""
    if not isinstance(evidence, ClassEvidence):
        raise ValueError("this needs a task with classes")
    return evidence
