"""The versions of the formulas that a study agrees to. docs/compatibility.md has the rules."""

from typing import Final, Literal, Self

from pydantic import PositiveInt, model_validator

from fedtally.common.errors import NewerFormatError
from fedtally.common.util.models import Section

Formula = Literal["forecast", "findings", "groups", "settlement", "presets"]

LATEST_VERSIONS: Final[dict[Formula, int]] = {
    "forecast": 2,
    "findings": 2,
    "groups": 2,
    "settlement": 1,
    "presets": 1,
}
"""What a new study gets. Each formula keeps a table of all its versions, up to this one."""


class VersionSettings(Section):
    """The version of each formula that members agree to. An unset one is version 1."""

    forecast: PositiveInt | None = None
    """The forecast, its intervals and its fitted weights."""
    findings: PositiveInt | None = None
    """The checks on members' data."""
    groups: PositiveInt | None = None
    """How groups form, and how they share their cost."""
    settlement: PositiveInt | None = None
    """How a pool and a cost are divided."""
    presets: PositiveInt | None = None
    """The layers of mlp, cnn and resnet18."""

    @model_validator(mode="after")
    def _all_are_known(self) -> Self:
        for formula, latest in LATEST_VERSIONS.items():
            if (version := self.of(formula)) > latest:
                raise NewerFormatError(
                    f"versions.{formula} = {version} needs a newer fedtally. Upgrade fedtally."
                )
        return self

    def of(self, formula: Formula) -> int:
        """Return the version of one formula that is in force."""
        return getattr(self, formula) or 1

    def in_force(self) -> dict[Formula, int]:
        """Return the version of every formula, set or not."""
        return {formula: self.of(formula) for formula in LATEST_VERSIONS}
