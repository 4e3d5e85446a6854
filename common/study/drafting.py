"""Working a study's settings out from its validation set."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Final

from fedtally.common.data.examples import Data, Description, Hints
from fedtally.common.data.features import can_have_codes
from fedtally.common.data.labels import class_names, indices_among, looks_like_quantity
from fedtally.common.data.loading import describe_examples
from fedtally.common.data.missing import column_and_code, is_probably_missing
from fedtally.common.errors import InputError
from fedtally.common.limits import MAX_CLASSES
from fedtally.common.study.settings import PRESETS, Settings
from fedtally.common.study.versions import LATEST_VERSIONS
from fedtally.common.tasks.registry import TASK_TYPES

SHORT_AMALGAMATION: Final = {
    "amalgamation.start": "probe",
    "amalgamation.epochs": 2,
    "amalgamation.min-steps": 32,
}
"""From the teachers' average, a few dozen steps do for shares that are only compared with."""
TEACHER_THINNING: Final = "training.teacher-thinning"
IMAGE_SETTINGS: Final = {TEACHER_THINNING: 3}
"""What a new study that classifies images is given, beside `new_study_settings`."""

_RESTING_ON_THE_STUDENT: Final = {"valuation.method": "space", "training.start": "student"}
_MAX_COLOUR_CHANNELS: Final = 4


@dataclass(frozen=True)
class Draft:
    """What a validation set implies for a new study."""

    data: dict[str, Any]
    """The data section of study.toml, without the paths."""
    preset: str
    settings: dict[str, Any]
    """Any other settings, such as the metric, by their dotted keys."""
    notes: list[str]

    def settings_with(self, chosen: Mapping[str, Any]) -> dict[str, Any]:
        """Return `settings` under the user's, with the positive class and the codes as drafted."""
        settings = {**self.settings, **chosen}
        drafted = ("positive", "missing")
        return settings | {f"data.{key}": self.data[key] for key in drafted if key in self.data}


def new_study_settings(chosen: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """Return what a new study is given, by dotted key, in place of the settings' own defaults.

    `chosen` is what the user has set, which goes on top of these.
    """
    versions = {f"versions.{formula}": version for formula, version in LATEST_VERSIONS.items()}
    # A pair cost that nobody chose would split a large federation of like members.
    costs = {"groups.pair-cost": 0.0}
    valuation: dict[str, Any] = {"valuation.baseline": "no-data", "valuation.retrain": "auto"}
    # Values are smaller from that baseline than from chance, so a like precision takes more.
    valuation["valuation.max-coalitions"] = 70_000
    privacy = {"privacy.exact-total": False, "privacy.fixed-recipe": True}
    settings = versions | costs | valuation | privacy
    if chosen and any(chosen.get(key) == value for key, value in _RESTING_ON_THE_STUDENT.items()):
        return settings
    return settings | SHORT_AMALGAMATION


def draft_study(
    validation: Data, test: Data | None, hints: Hints, classes: Sequence[str] | None
) -> Draft:
    """Work out a study's classes, input and model from its validation set.

    `classes`, or else the test set's, stand in for those of a validation set without labels.
    """
    task_type = TASK_TYPES[hints.task]
    may_lack_labels = task_type.has_classes and (classes is not None or test is not None)
    hints = replace(hints, unlabelled=may_lack_labels)
    found, notes = describe_examples(validation, hints)
    _refuse_unused_options(validation, found, hints)
    source = str(validation)
    names = _label_names(validation, found, hints)
    labelled = bool(found.classes) or found.has_other_targets
    if not (labelled or task_type.has_classes):
        raise InputError(f"{validation}: it has no labels, and {hints.task} needs them.")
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
        fix = "Give data with examples of every class."
        if looks_like_quantity(names, is_uneven=True):
            fix = "To predict a quantity, give --task regression."
        raise InputError(
            f"{source}: a study needs 2 to {MAX_CLASSES:,} classes, and its labels make "
            f"{len(names):,}. {fix}"
        )
    for name in names:
        if task_type.has_classes and is_probably_missing(name):
            notes.append(
                f"The label {name!r} has become a class, and is probably a missing label. If so, "
                "label or remove those examples, and start again."
            )
        bare = name.rstrip(".,;:")
        if bare != name and bare in names:
            notes.append(
                f"{name!r} and {bare!r} are two classes. If they are one, spell them alike."
            )
    notes += _channel_notes(validation, found, hints)
    data = {
        "task": hints.task,
        "classes": names,
        "input": found.input,
        "shape": found.shape,
        "validation-labels": labelled,
        "label-column": found.label_column,
        "identifier-column": hints.identifier_column,
        "header": hints.header,
        "missing": hints.missing,
        "columns": [column.model_dump() for column in found.columns],
    }
    if hints.positive:
        [index] = indices_among([hints.positive], names if task_type.has_classes else ())
        data["positive"] = names[index] if index >= 0 else hints.positive
    preset = task_type.preset or ("cnn" if len(found.shape) == 3 else "mlp")
    settings: dict[str, Any] = {"valuation.metric": task_type.metrics[0]}
    # A small model on a table takes as long for a step on few rows as on many.
    if task_type.has_classes and len(found.shape) >= 3:
        settings |= IMAGE_SETTINGS
    return Draft(data | found.more_settings, preset, settings, notes)


def require_own_model_for_tokens(settings: Settings) -> None:
    """Refuse a preset with a tokenizer, since it would take the tokens' ids for quantities."""
    if settings.data.tokenizer and settings.model.name in PRESETS:
        raise InputError(
            "data.tokenizer: a preset takes hashed words, and not tokens. Give a model of your "
            "own, or leave the tokenizer out."
        )


def _channel_notes(validation: Data, found: Description, hints: Hints) -> Iterator[str]:
    """Yield a note if examples have more channels than a picture, as a volume seems to have."""
    is_for_own_model = hints.keep_floats and found.input != "images"
    if len(found.shape) != 3 or found.shape[0] <= _MAX_COLOUR_CHANNELS or is_for_own_model:
        return
    channels, height, width = found.shape
    fix = (
        "they need a model of your own: save them as features= of the shape N x 1 x depth x height "
        "x width, and give --model task:FUNCTION"
    )
    if hints.task_type.has_masks:
        fix = "give each a mask with the same three sides"
    yield (
        f"{validation}: one axis of each example is read as {channels} channels of a flat image "
        f"of {height} x {width}, and a preset has no convolution along that axis. If these are "
        f"volumes, {fix}."
    )


def _refuse_unused_options(validation: Data, found: Description, hints: Hints) -> None:
    """Refuse an option that only a table's reader heeds, if another read the data."""
    options = {"time-column": hints.time_column, "text-column": hints.text_column}
    for key, column in options.items():
        if column and key not in found.more_settings:
            raise InputError(f"{validation}: it is no table with {column!r}. Leave out --{key}.")
    if hints.missing and "missing" not in found.more_settings:
        _require_features_for_codes(validation, found, hints.missing)
    has_named_columns = bool(found.label_column or hints.label_columns)
    if hints.positive and not (hints.task_type.has_classes or has_named_columns):
        raise InputError(f"{validation}: its labels must be 1 or 0. Leave out data.positive.")


def _require_features_for_codes(validation: Data, found: Description, codes: Sequence[str]) -> None:
    """Refuse missing codes for data that is no table, unless its features can be filled."""
    if not can_have_codes(found.input, found.shape, "fields" in found.more_settings):
        raise InputError(
            f"{validation}: only a table, or an array with a short row of features for each "
            "example, can have missing values. Fill them in, and leave out --missing."
        )
    indices = ["", *map(str, range(found.shape[0]))]
    for code in codes:
        if column_and_code(code)[0] not in indices:
            raise InputError(
                f"--missing {code}: an array's features have no names. Give an index from 0 to "
                f"{indices[-1]}, as in 0=-999."
            )


def _label_names(validation: Data, found: Description, hints: Hints) -> tuple[str, ...]:
    """Return the classes. The label columns that the user gave name those of an array."""
    given = hints.label_columns
    if not (given and found.classes) or found.input in ("table", "text"):
        return found.classes
    if len(given) != len(found.classes):
        raise InputError(
            f"{validation}: it has {len(found.classes):,} labels for each example, and "
            f"--label-column names {len(given):,}. Name each in order, or none."
        )
    return given
