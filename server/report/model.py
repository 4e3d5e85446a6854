"""report.json. Every other view of a run is rendered from this."""

from typing import Literal

from pydantic import BaseModel, ConfigDict

from fedtally.server.roster import Failure

Names = tuple[str, ...]


class Part(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)


class Finding(Part):
    kind: Literal[
        "label-noise",
        "swapped-classes",
        "missing-classes",
        "shift",
        "few-examples",
        "inconsistent",
        "duplicate",
    ]
    classes: Names
    message: str

    @property
    def is_about_labels(self) -> bool:
        return self.kind in ("label-noise", "swapped-classes")


class Labels(Part):
    wrong: float
    """The estimated part of a member's labels that are wrong."""
    error: float
    """Its standard error."""
    confusion: dict[str, dict[str, float]]
    """For each label, the part of its examples that look like each class."""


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
    """Low and high share. `space-avg` gives none, and no `forecast_share`."""
    space_share: float | None = None
    forecast_share: float | None = None
    score_alone: float | None = None
    teacher_accuracy: float | None = None
    group: str | None = None
    findings: tuple[Finding, ...] = ()
    rare_classes: Names = ()
    """Those that the others have little of."""
    labels: Labels | None = None

    @property
    def has_notes(self) -> bool:
        return bool(self.findings or self.rare_classes)

    def is_tied_with(self, other: "Member") -> bool:
        (low, high), (other_low, other_high) = self.interval or (0, 1), other.interval or (0, 1)
        return low <= other_high and other_low <= high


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
    forecast_rounds: int | None
    narrowing: float | None
    """The part of the intervals' width that four times the validation examples would take away."""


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
    validation_labelled: bool
    """If false, guesses stood in for labels, in every count and accuracy."""
    labels_checked: bool
    """False if the validation set has no labels, or too few, to check the members' against."""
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
