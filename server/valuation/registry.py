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
    """Refuse a setting that needs evidence which the study's method or task doesn't give."""
    method = method_of(settings)
    training = settings.training
    needs_the_forecast = {
        "training.weights = fitted": training.weights == "fitted",
        "groups.benefit = forecast": settings.groups.benefit == "forecast",
    }
    needs_space = {
        f"valuation.method = {method.name}": method.needs_classes,
        "training.start = student": training.start == "student",
        "training.weights = dynamic": training.weights == "dynamic",
        "training.selection = clustered-prototype": training.selection == "clustered-prototype",
        "groups.benefit = quality": settings.groups.benefit == "quality",
    }
    for choice, is_chosen in needs_the_forecast.items():
        if is_chosen and not method.has_teachers:
            raise InputError(
                f"{choice} needs the forecast, and valuation.method = {method.name} makes none. "
                "Change one of the two."
            )
    for choice, is_chosen in needs_space.items():
        if is_chosen and not settings.data.task_type.has_classes:
            raise InputError(
                f"{choice} needs SPACE, which runs only for classification, and the task is "
                f"{settings.data.task}. Choose another value."
            )
        if is_chosen and not settings.valuation.space:
            raise InputError(
                f"{choice} needs SPACE, and valuation.space is false. Change one of the two."
            )
