"""Starting a study from its validation set, or from a sample."""

import os
import re
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Final, cast, get_args

from fedtally.cli.init_files import NamedFile, find_named_file, tokenizer_in, weights_named_in
from fedtally.cli.init_privacy import budget_notes
from fedtally.common.data.examples import ColumnKind, Hints
from fedtally.common.errors import InputError
from fedtally.common.model.encoding import with_encoding_of
from fedtally.common.model.packages import packages_imported_by
from fedtally.common.model.scaling import scaling_settings
from fedtally.common.study.class_choices import choose_for_classes
from fedtally.common.study.drafting import (
    Draft,
    draft_study,
    new_study_settings,
    require_own_model_for_tokens,
)
from fedtally.common.study.file import render_settings, validate_settings
from fedtally.common.study.sample import for_a_sample, read_sample, sample_notes
from fedtally.common.study.settings import PRESETS, Settings, with_dotted_keys
from fedtally.common.study.study import SETTINGS_FILE, Study
from fedtally.common.study.survey import survey_data
from fedtally.common.study.task_file import TASK_FILE, TaskFile
from fedtally.common.util.files import write_atomically
from fedtally.server.run.study_checks import check_study

_START: Final = "model.start"
_TOKENIZER: Final = "data.tokenizer"
_MAX_DRAFTED_NAME: Final = 60
_STARTER = '''\
"""The study's own code. Every member runs this file, so keep it self-contained.

`model` builds the preset that study.toml names, ready for the trained weights. To train a model of
your own, return it here, and set `name = "task:model"` under [model] in study.toml.
"""

from torch import nn

import fedtally


def model() -> nn.Module:
    return fedtally.preset("{name}", shape={shape}, classes={classes})
'''


@dataclass(frozen=True)
class Choices:
    """The options of `init`."""

    model: str | None = None
    loader: str = ""
    classes: Sequence[str] | None = None
    hints: Hints = field(default_factory=Hints)
    settings: dict[str, Any] = field(default_factory=dict)
    is_sample: bool = False
    """Whether the data is only a sample, and the study is to have no validation set."""


def column_kinds(assignments: Sequence[str]) -> dict[str, ColumnKind]:
    """Parse the `--column NAME=KIND` options."""
    kinds = {}
    for assignment in assignments:
        name, _, kind = assignment.rpartition("=")
        if not name or kind.strip() not in get_args(ColumnKind):
            raise InputError(f"--column {assignment}: write NAME={'|'.join(get_args(ColumnKind))}.")
        kinds[name] = cast(ColumnKind, kind.strip())
    return kinds


def given_data(validation: Path | None, sample: Path | None) -> Path:
    """Return the one of `--validation` and `--sample` that was given."""
    if validation and sample:
        raise InputError("Give --validation or --sample, and not both.")
    if given := validation or sample:
        return given
    raise InputError(
        "Give --validation DATA, or --sample DATA for a study that members judge by their own data."
    )


def create_study(
    folder: Path, given: Path, test: Path | None, choices: Choices
) -> tuple[Settings, list[str]]:
    """Write study.toml, and a task.py if there is none. Bad input writes nothing."""
    if (folder / SETTINGS_FILE).exists():
        raise InputError(f"{folder / SETTINGS_FILE}: it exists. Edit it, or choose another folder.")
    if folder.is_file():
        raise InputError(f"{folder}: this is a file, and a study is a folder. Choose another name.")
    task = TaskFile.read(folder)
    files, notes = _named_files(folder, choices)
    table, draft = _draft_table(task, given, test, choices, files)
    flags = {"model.name": "--model", "data.loader": "--loader"}
    flags |= dict.fromkeys(choices.settings, "--set")
    settings = validate_settings(table, str(given), flags)
    require_own_model_for_tokens(settings)

    with _copied_in(files.values(), folder):
        study = Study.with_settings(folder, settings)
        sample = read_sample(study, given, draft) if choices.is_sample else None
        check_study(study, sample)
        examples = study.validation_set() if sample is None else sample
        chosen, class_notes = choose_for_classes(examples, settings, choices.settings)
        examples, for_checks, data_notes = survey_data(study, examples, choices.settings)
        chosen |= for_checks
        notes += data_notes
        if sample is not None:
            chosen |= scaling_settings(study, examples)
            notes += sample_notes(settings)
        notes += budget_notes(study, len(examples))
        settings = validate_settings(with_dotted_keys(table, chosen), str(given), flags)
    name = settings.model.name
    if name in PRESETS and not task.path.exists():
        data = settings.data
        starter = _STARTER.format(name=name, shape=data.shape, classes=data.task_type.outputs)
        write_atomically(folder / TASK_FILE, starter)
    write_atomically(folder / SETTINGS_FILE, render_settings(settings))
    return settings, draft.notes + class_notes + notes


def _named_files(folder: Path, choices: Choices) -> tuple[dict[str, NamedFile], list[str]]:
    """Return the starting model and the tokenizer, if any, by their keys, and notes on them."""
    given = choices.settings
    files = {
        key: find_named_file(folder, key, str(given[key]))
        for key in (_START, _TOKENIZER)
        if given.get(key)
    }
    notes = [
        f"{file.source} is copied into the study as {file.name}, for its hash and its kits."
        for file in files.values()
        if file.is_outside
    ]
    if choices.hints.text_column and _TOKENIZER not in given and (found := tokenizer_in(folder)):
        if given.get("model.name", choices.model) in (None, *PRESETS):
            notes.append(
                f"The tokenizer in {found.name} isn't used, since a preset takes hashed words. For "
                "a model of your own, give --model task:FUNCTION."
            )
        else:
            files[_TOKENIZER] = found
    return files, notes


def _draft_table(
    task: TaskFile,
    given: Path,
    test: Path | None,
    choices: Choices,
    files: dict[str, NamedFile],
) -> tuple[dict[str, Any], Draft]:
    """Return the study's settings as an unchecked table, and the draft that they come from."""
    loader = choices.loader
    loaded = task.loaded(loader, given)
    test_data = task.loaded(loader, test) if test else None
    hints = choices.hints
    if _TOKENIZER in files:
        hints = replace(hints, tokenizer=files[_TOKENIZER].source)
    draft = draft_study(loaded, test_data, hints, choices.classes)
    if _START in files:
        draft = with_encoding_of(files[_START].source, draft)
    if choices.is_sample:
        draft = for_a_sample(draft)

    data = draft.data | {"loader": loader}
    for key, path in (("validation", None if choices.is_sample else given), ("test", test)):
        if path:
            data[key] = os.path.relpath(path.resolve(), task.path.parent)
    for_text = ["tokenizers"] if _TOKENIZER in files else []
    model = {
        "name": choices.model or draft.preset,
        "files": weights_named_in(task),
        "packages": packages_imported_by(task.source, also=for_text),
        # Only a study's folder can build the frozen weights again, so `simulate()` sends them all.
        "send": "trainable",
    }
    by_key = {"name": _name_of(task.path.parent)} | new_study_settings(choices.settings)
    by_key |= draft.settings_with(choices.settings)
    by_key |= {key: file.name for key, file in files.items()}
    return with_dotted_keys({"data": data, "model": model}, by_key), draft


def _name_of(folder: Path) -> str:
    """Return a study's name by its folder, or by the one above if the folder's says nothing."""
    name = folder.parent.name if folder.name == "study" else folder.name
    words = re.sub("[-_]+", " ", name).strip()
    return words[:1].upper() + words[1:_MAX_DRAFTED_NAME]


@contextmanager
def _copied_in(files: Iterable[NamedFile], folder: Path) -> Iterator[None]:
    """Copy the files that lie elsewhere into the folder, and take them out if the block fails."""
    outside = [file for file in files if file.is_outside]
    is_new = not folder.exists()
    try:
        for file in outside:
            folder.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file.source, folder / file.name)
        yield
    except BaseException:
        for file in outside:
            (folder / file.name).unlink(missing_ok=True)
        if is_new and folder.is_dir():
            folder.rmdir()
        raise
