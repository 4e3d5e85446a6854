"""A study that is drafted from a sample of data, and has no validation set."""

from dataclasses import replace
from typing import Any, Final

from fedtally.common.data.examples import Data, Examples
from fedtally.common.study.drafting import Draft
from fedtally.common.study.settings import Settings
from fedtally.common.study.study import Study

_SETTINGS: Final[dict[str, Any]] = {
    "data.holdout": 0.2,
    "privacy.models-travel": True,
    "training.personal-epochs": 3,
    # Of an unlabelled set that may be given as well, and not of the sample.
    "data.validation-labels": True,
}


def for_a_sample(draft: Draft) -> Draft:
    """Return the draft of a study that members' holdouts judge."""
    return replace(draft, settings=draft.settings | _SETTINGS)


def read_sample(study: Study, sample: Data, draft: Draft) -> Examples:
    """Read the sample that `draft` was made from. Unlike a validation set, it needn't judge."""
    labelled = {"validation_labels": draft.data["validation-labels"]}
    data = study.settings.data.model_copy(update=labelled)
    settings = study.settings.model_copy(update={"data": data})
    return study.model_copy(update={"settings": settings}).read(sample, "val")


def sample_notes(settings: Settings) -> list[str]:
    """Say what the study does for want of a validation set."""
    notes = [
        "The sample gave only the form of the data, and is not needed again. Each member keeps "
        f"back {100 * (settings.data.holdout or 0):g}% of its data to judge models by "
        "(data.holdout).",
        "Members will see each other's models, since those must travel to be judged "
        "(privacy.models-travel = true). A member's kit can refuse them.",
    ]
    if epochs := settings.training.personal_epochs:
        notes.append(
            f"Each member fine-tunes its final model on its own data (training.personal-epochs = "
            f"{epochs})."
        )
    return notes
