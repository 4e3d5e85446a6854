"""The valuation methods, by the name that `valuation.method` gives each."""

from typing import Final

from fedtally.common.errors import InputError
from fedtally.common.study.settings import Settings
from fedtally.server.valuation.forecast.method import ForecastMethod
from fedtally.server.valuation.method import ValuationMethod
from fedtally.server.valuation.space import SpaceAvgMethod, SpaceMethod

METHODS: Final[dict[str, ValuationMethod]] = {
    method.name: method for method in (ForecastMethod(), SpaceMethod(), SpaceAvgMethod())
}
"""Every valuation method. `method.py` says how to add one."""


def method_of(settings: Settings) -> ValuationMethod:
    """Return the method that a study pays by."""
    return METHODS[settings.valuation.method]


def check_method(settings: Settings) -> None:
    """Refuse a setting that needs the forecast, if the study's method collects no teachers."""
    method = method_of(settings)
    if method.has_teachers:
        return
    choices = {
        "training.weights = fitted": settings.training.weights == "fitted",
        "groups.benefit = forecast": settings.groups.benefit == "forecast",
    }
    for choice, is_chosen in choices.items():
        if is_chosen:
            raise InputError(
                f"{choice} needs the forecast, and valuation.method = {method.name} makes none. "
                "Change one of the two."
            )
