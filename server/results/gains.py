"""What members' own holdouts say in report.json. docs/gains.md describes each key."""

from typing import Literal

from fedtally.server.results.base import Names, ResultModel


class OwnScore(ResultModel):
    """The score of one way of training on a member's own holdout."""

    score: float
    """Under the `no-data` baseline, no lower than that."""
    is_measured: bool
    """Whether the member judged a model that was really trained so. If not, it is a forecast."""


class OwnGain(ResultModel):
    """How far one score is above another on a member's own holdout."""

    gain: float
    interval: tuple[float, float]
    is_measured: bool
    """Whether both scores are."""

    @property
    def sign(self) -> Literal[-1, 0, 1]:
        """1 for a clear gain, -1 for a clear loss, and 0 if the interval holds both."""
        low, high = self.interval
        return 1 if low > 0 else -1 if high < 0 else 0


class Personal(ResultModel):
    """The model that a member made by fine-tuning its final model on its own data."""

    score: float
    over_joint: OwnGain
    """Against the model that it started from."""
    over_alone: OwnGain

    @property
    def beats_both(self) -> bool:
        """Whether it is clearly better than the joint model, and than staying alone."""
        return self.over_joint.sign == self.over_alone.sign == 1


class OwnResults(ResultModel):
    """What each way of training is worth to one member, by its own holdout."""

    baseline: float
    """The score there of what needs no member's data."""
    alone: OwnScore
    in_group: OwnScore
    with_everyone: OwnScore
    gain_in_group: OwnGain
    gain_with_everyone: OwnGain
    """Both gains are over `alone`."""
    personal: Personal | None = None


class JudgedModel(ResultModel):
    """One row of the cross-site matrix."""

    kind: Literal["teacher", "final"]
    members: Names
    """Those that trained it."""
    scores: tuple[float | None, ...]
    """On each site's holdout, with no floor. Null where that site did not judge it."""


class CrossSite(ResultModel):
    """Each member's teacher, and each final model, on each member's holdout."""

    sites: Names
    """The members whose holdouts can judge."""
    models: tuple[JudgedModel, ...]
