"""What judges a study's models: its validation set, or its members' holdouts."""

from typing import Literal

from fedtally.common.study.settings import Settings

JudgedOn = Literal["validation", "holdouts"]


def judged_on(settings: Settings, has_validation: bool) -> JudgedOn:
    """Return what judges the models by which a study's members are valued.

    Members' holdouts do if there is no validation set. They also take the place of guessed labels,
    if models travel and the study pays by the forecast.
    """
    replace_guesses = (
        not settings.data.validation_labels
        and settings.data.holdout is not None
        and settings.privacy.models_travel
        and settings.valuation.method == "forecast"
    )
    return "validation" if has_validation and not replace_guesses else "holdouts"
