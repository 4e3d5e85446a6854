"""Refusing a study that nothing can judge, or that lacks a validation set which it needs."""

from fedtally.common.errors import InputError
from fedtally.common.study.study import SETTINGS_FILE, Study


def check_judge(study: Study) -> None:
    """Raise an `InputError` unless a validation set or the members' holdouts can judge it."""
    if study.judged_on == "validation":
        return
    settings = study.settings
    training = settings.training
    path = study.folder / SETTINGS_FILE
    if settings.data.holdout is None:
        raise InputError(
            f"{path}: set data.validation to a path. To do without, set data.holdout and "
            "privacy.models-travel, so that members judge by their own data."
        )
    if not settings.privacy.models_travel:
        raise InputError(
            f"{path}: with no validation set, members can be valued only if they judge each "
            "other's models. Set privacy.models-travel = true, or data.validation to a path."
        )
    if training.weights == "fitted":
        raise InputError(
            f"{path}: training.weights = fitted needs a validation set with labels, and this study "
            "is judged on members' holdouts. Choose another value."
        )
    needs_inputs = {
        f"valuation.method = {settings.valuation.method}": settings.valuation.method != "forecast",
        "training.start = student": training.start == "student",
        "training.weights = dynamic": training.weights == "dynamic",
        "training.selection = clustered-prototype": training.selection == "clustered-prototype",
        "groups.benefit = quality": settings.groups.benefit == "quality",
        "data.validation-labels = false": not settings.data.validation_labels,
    }
    for choice, is_chosen in needs_inputs.items():
        if is_chosen and not study.has_validation:
            raise InputError(
                f"{path}: {choice} needs inputs at the coordinator, and this study has no "
                "validation set. Choose another value, or set data.validation to an unlabelled set."
            )
