"""How a member's profile says, coarsely, that a column differs from the study's."""

from typing import Annotated, Final, NamedTuple

from pydantic import Field, NonNegativeInt

from fedtally.common.study.settings import Settings

DEVIATION_STEP: Final = 0.25
"""The step of a number's mean, in the study's standard deviations."""
FRACTION_STEP: Final = 0.1
"""The step of a category's fraction."""
MAX_STEPS: Final = 12


class ColumnShift(NamedTuple):
    """How far one column lies above the study's, or below it if `steps` is negative."""

    steps: Annotated[int, Field(ge=-MAX_STEPS, le=MAX_STEPS)] = 0
    category: NonNegativeInt = 0
    """For a column of categories, the index of the one that the steps are of."""


def summarises_columns(settings: Settings) -> bool:
    """Tell whether members who hold these settings send a shift for each column."""
    return bool(settings.data.columns) and settings.versions.of("findings") > 1
