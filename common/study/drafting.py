"""Working a study's settings out from its validation set."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Final

from fedtally.common.data.examples import Data, Examples, Hints
from fedtally.common.data.labels import class_names
from fedtally.common.data.loading import describe_examples
from fedtally.common.errors import InputError
from fedtally.common.limits import MAX_CLASSES
from fedtally.common.study.settings import Settings
from fedtally.common.study.versions import LATEST_VERSIONS
from fedtally.common.tasks.registry import TASK_TYPES

_LOPSIDED: Final = 3


@dataclass(frozen=True)
class Draft:
    """What a validation set implies for a new study."""

    data: dict[str, Any]
    """The data section of study.toml, without the paths."""
    preset: str
    metric: str
    notes: list[str]


def new_study_settings() -> dict[str, Any]:
    """Return what a new study is given, by dotted key, in place of the settings' own defaults."""
    versions = {f"versions.{formula}": version for formula, version in LATEST_VERSIONS.items()}
    return versions | {"valuation.baseline": "no-data"}


def draft_study(
    validation: Data, test: Data | None, hints: Hints, classes: Sequence[str] | None
) -> Draft:
    """Work out a study's classes, input and model from its validation set.

    `classes`, or else the test set's, stand in for those of a validation set without labels.
    """
    hints = replace(hints, unlabelled=classes is not None or test is not None)
    found, notes = describe_examples(validation, hints)
    source = str(validation)
    names = found.classes
    labelled = bool(found.classes) or found.has_other_targets
    task_type = TASK_TYPES[hints.task]
    if labelled and classes is not None:
        raise InputError(f"{validation}: its labels give the classes. Leave out --classes.")
    if classes is not None:
        names = class_names(filter(str.strip, map(str, classes)))
        source = "--classes"
    elif not labelled and test is not None:
        tested, _ = describe_examples(test, replace(hints, unlabelled=False), "test")
        names = tested.classes
        source = str(test)
    elif not labelled:
        raise InputError(
            f"{validation}: it has no labels. Save it with labels=..., or in a folder for each "
            "class. To do without, at a cost in trust, name the classes with --classes A,B,C."
        )
    if task_type.has_classes and not 2 <= len(names) <= MAX_CLASSES:
        raise InputError(
            f"{source}: a study needs 2 to {MAX_CLASSES:,} classes, and its labels make "
            f"{len(names):,}. Give a validation set with examples of every class."
        )
    for name in names:
        bare = name.rstrip(".,;:")
        if bare != name and bare in names:
            notes.append(
                f"{name!r} and {bare!r} are two classes. If they are one, spell them alike."
            )
    data = {
        "task": hints.task,
        "classes": names,
        "input": found.input,
        "shape": found.shape,
        "validation-labels": labelled,
        "label-column": found.label_column,
        "header": hints.header,
        "columns": [column.model_dump() for column in found.columns],
    }
    preset = task_type.preset or ("cnn" if len(found.shape) == 3 else "mlp")
    return Draft(data | found.more_settings, preset, task_type.metrics[0], notes)


def advice_on_metric(validation: Examples, settings: Settings) -> list[str]:
    """Return a note that suggests balanced accuracy, if the classes are lopsided."""
    counts = validation.class_counts()
    if settings.valuation.metric != "accuracy" or counts.max() <= _LOPSIDED * counts.min():
        return []
    most = settings.data.classes[counts.argmax()]
    least = settings.data.classes[counts.argmin()]
    return [
        f"The classes are lopsided: {counts.max():,} validation examples of {most}, and "
        f"{counts.min():,} of {least}. Accuracy says little about the small ones, so consider "
        'valuation.metric = "balanced-accuracy".'
    ]
