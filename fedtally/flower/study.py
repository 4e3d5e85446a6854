"""The study of an app that has its own training function and its own strategy."""

from collections.abc import Mapping
from typing import Any, Final

from fedtally.api.data import AnyData
from fedtally.api.in_memory import UserModel, in_memory_study
from fedtally.common.errors import InputError
from fedtally.common.study.drafting import TEACHER_THINNING, new_study_settings
from fedtally.common.study.options import hints_of
from fedtally.common.study.study import Study
from fedtally.common.tasks.metrics.registry import METRICS
from fedtally.common.tasks.registry import TASK_TYPES
from fedtally.server.valuation.registry import METHODS

# The other choices are about how rounds are run, which is the strategy's own business.
_CHOICES: Final = {
    "training.weights": ("size", "static", "fitted"),
    "training.groups": ("one", "best"),
    "training.selection": ("all",),
    "training.start": ("initial",),
    "valuation.method": tuple(name for name, method in METHODS.items() if method.has_teachers),
    "data.input": ("images", "features"),
}
# Nothing would act on these, so the report would state a recipe that nobody followed.
_DECIDED_BY: Final = {
    "training.optimizer": "its training function",
    "training.weight-decay": "its training function",
    "training.schedule": "its training function",
    "training.class-weights": "its training function",
    "training.proximal": "its training function",
    TEACHER_THINNING: "its training function",
    "data.holdout": "its training function",
    "data.missing": "its training function",
    "data.features": "its training function",
    "model.loss": "its training function",
    "training.server-optimizer": "its strategy",
    "training.server-learning-rate": "its strategy",
    "model.send": "its strategy",
    "privacy.fixed-recipe": "its ClientApp",
    "privacy.max-runs": "its ClientApp",
    "model.start": "initial_arrays",
}


def own_apps_study(
    validation: AnyData, test: AnyData | None, model: UserModel, settings: Mapping[str, Any]
) -> Study:
    """Work the study out, and refuse any setting that the app's own code would ignore."""
    for key in settings:
        if decider := _DECIDED_BY.get(key.replace("_", "-")):
            raise InputError(
                f"{key} can't be set with your own app, where {decider} decides that. Leave it out."
            )
    if settings.get("privacy.epsilon") is not None:
        raise InputError(
            "privacy.epsilon can't be set with your own app, since fedtally can't bound what its "
            "training function gives away. Leave it out, or let fedtally train with kits."
        )
    task = _one_of("data.task", settings.get("data.task", "classification"), tuple(TASK_TYPES))
    metrics = TASK_TYPES[task].metrics  # there is no task.py for a function of the user's
    metric = _one_of("valuation.metric", settings.get("valuation.metric", metrics[0]), metrics)
    # A member with fedtally 0.1.0 can serve an accuracy, but refuses any setting that came later.
    is_new = not METRICS[metric].is_accuracy
    if is_new:
        defaults = {k: v for k, v in new_study_settings(settings).items() if k not in _DECIDED_BY}
        # The app's own loss takes its targets as they are, so its model answers in their unit.
        # Nor does it cap its inputs.
        unscaled = {"data.target-mean": 0.0, "data.target-deviation": 1.0, "data.features": []}
        # Retraining calls the app's training function more often, so the user must ask for it.
        settings = {**defaults, **unscaled, "valuation.retrain": 0, **settings}
    settings = {**settings, TEACHER_THINNING: 1}

    hints = hints_of(
        task=task, label_columns=(), time_column="", text_column="", kinds={}, settings=settings
    )
    study = in_memory_study(validation, test, model, settings, hints, chooses_for_classes=is_new)
    chosen = study.settings.by_key()
    for key, choices in _CHOICES.items():
        _one_of(key, chosen[key], choices)
    return study


def _one_of(key: str, value: object, choices: tuple[str, ...]) -> str:
    if value not in choices:
        raise InputError(f"{key} can't be {value} with your own app. Use {' or '.join(choices)}.")
    return str(value)
