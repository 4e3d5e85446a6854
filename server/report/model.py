"""report.json. Every other view of a run is rendered from this."""

from typing import Literal

from pydantic import BaseModel, ConfigDict

from fedtally.server.roster import Failure

Names = tuple[str, ...]


class Part(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)


class Finding(Part):
    kind: Literal["missing-classes", "few-examples"]
    classes: Names
    message: str


class Member(Part):
    """A member that wasn't scored has a reason, and null for every figure."""

    name: str
    status: Literal["scored", "absent", "rejected"]
    reason: str | None = None
    examples: int | None = None
    class_counts: tuple[int, ...] | None = None
    value: float | None = None
    value_error: float | None = None
    """The standard error of a sampled value."""
    share: float | None = None
    interval: tuple[float, float] | None = None
    """Low and high share. SPACE gives none."""
    score_alone: float | None = None
    teacher_accuracy: float | None = None
    group: str | None = None
    findings: tuple[Finding, ...] = ()


class Group(Part):
    label: str
    members: Names
    examples: int
    score: float
    benefit: float
    cost: float
    payoff: float
    """What each member nets."""


class Move(Part):
    kind: Literal["merge", "split"]
    before: tuple[Names, ...]
    after: tuple[Names, ...]
    gain: float


class Formation(Part):
    benefit: str
    order: str
    moves: tuple[Move, ...]
    every_merge_tried: bool
    every_split_tried: bool


class Scoring(Part):
    utility: str
    permutations: int | None
    """Null when the values are exact."""
    converged: bool
    pruned: bool
    chance_score: float
    score_together: float
    extractor_accuracy: float


class RoundResult(Part):
    round: int
    group: str
    accuracy: float
    loss: float
    weights: dict[str, float]
    """The members whose models were averaged."""
    missed: dict[str, Failure]


class Training(Part):
    weights: str
    selection: str
    groups: str
    start: str
    measured_on: Literal["test", "validation"]
    history: tuple[RoundResult, ...]
    models: dict[str, str]
    """Each trained group's file, within the run folder."""

    @property
    def last_round(self) -> list[RoundResult]:
        return [result for result in self.history if result.round == self.history[-1].round]


class Report(Part):
    schema_version: Literal[1] = 1
    fedtally_version: str
    method: str
    study_hash: str
    seed: int
    device: str
    classes: Names
    validation_counts: tuple[int, ...]
    members: tuple[Member, ...]
    groups: tuple[Group, ...]
    """The group with the best model first."""
    formation: Formation
    scoring: Scoring
    training: Training | None = None

    @property
    def ranked(self) -> list[Member]:
        """The scored members, the most valuable first."""
        scored = [member for member in self.members if member.status == "scored"]
        return sorted(scored, key=lambda member: -(member.value or 0))

    @property
    def unscored(self) -> list[Member]:
        return [member for member in self.members if member.status != "scored"]
