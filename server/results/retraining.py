"""The `retraining` key of report.json: the real trainings, and what they changed."""

from typing import Literal

from fedtally.server.results.base import Names, ResultModel

Source = Literal["forecast", "training", "validation"]


class MeasuredTraining(ResultModel):
    """One real training of one coalition, beside its forecast."""

    members: Names
    repeat: int
    """0 under the study's seed. A repeat has another start and other batches."""
    kind: Literal["teacher", "retrained"]
    """The forecast was made from the teachers, so only the retrained ones test it."""
    forecast: float | None
    """Round one's. Null if the study's method makes none."""
    score: float
    """As it counts: under the `no-data` baseline, no lower than that."""


class LeftOutTraining(ResultModel):
    """A training that was chosen, and could not be finished."""

    members: Names
    repeat: int
    reason: str


class Sources(ResultModel):
    """The fraction of the shares' summed variance from each source. All 0 if there is none."""

    forecast: float
    """The coalitions that were not trained, whose scores are still estimates."""
    training: float
    """The luck of training: another seed would give other scores."""
    validation: float
    """The size of the data that judges the models."""

    @property
    def largest(self) -> Source:
        """The source with the largest fraction."""
        fractions: dict[Source, float] = {
            "validation": self.validation,
            "training": self.training,
            "forecast": self.forecast,
        }
        return max(fractions, key=fractions.__getitem__)


class Narrowing(ResultModel):
    """The fraction of the intervals' width that more evidence would remove."""

    trainings: float
    """Training every coalition that is still untrained: the most that more of them can do."""
    validation: float
    """Four times the examples to judge by."""


class Retraining(ResultModel):
    """How the shares were measured. docs/retraining.md describes each key."""

    parts: int
    """The parts of the evidence that this report follows from, beside round one."""
    trainings: tuple[MeasuredTraining, ...]
    """The teachers that were whole trainings, and then each part's."""
    left_out: tuple[LeftOutTraining, ...]
    complete: bool
    """Whether every coalition was trained, so that the values are those of the measured table."""
    forecast_held: bool | None
    """Whether the real trainings bear out the forecast's scores and shares. Null without one."""
    forecast_p_value: float | None
    """How often a sound forecast would miss by as much. It has failed if this is below 0.05."""
    forecast_error: float | None
    """The mean distance from forecast to score, over the retrained coalitions."""
    luck: float
    """The standard deviation of everyone's score between seeds."""
    shrunk: float
    """The fraction of the pool that shrinking noisy differences moved. 0 if `complete`."""
    moved: float
    """The fraction of the pool that changed hands since round one."""
    round_one_shares: dict[str, float]
    """By the study's own method, which may be SPACE."""
    sources: Sources
    narrowing: Narrowing

    @property
    def retrained(self) -> list[MeasuredTraining]:
        """The trainings of the later rounds."""
        return [training for training in self.trainings if training.kind == "retrained"]
