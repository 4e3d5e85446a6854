"""Starting a study from its validation set."""

import os
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Final, cast, get_args

from fedtally.common.data.examples import ColumnKind, Hints
from fedtally.common.errors import InputError
from fedtally.common.study.drafting import advice_on_metric, draft_study, new_study_settings
from fedtally.common.study.file import render_settings, validate_settings
from fedtally.common.study.settings import PRESETS, Settings, with_dotted_keys
from fedtally.common.study.study import SETTINGS_FILE, Study
from fedtally.common.study.task_file import TASK_FILE, TaskFile
from fedtally.common.util.files import write_atomically
from fedtally.common.util.wording import listing

_WEIGHTS: Final = (".safetensors", ".pt", ".pth", ".bin", ".ckpt")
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


def column_kinds(assignments: Sequence[str]) -> dict[str, ColumnKind]:
    """Parse the `--column NAME=KIND` options."""
    kinds = {}
    for assignment in assignments:
        name, _, kind = assignment.rpartition("=")
        if not name or kind.strip() not in get_args(ColumnKind):
            raise InputError(f"--column {assignment}: write NAME={'|'.join(get_args(ColumnKind))}.")
        kinds[name] = cast(ColumnKind, kind.strip())
    return kinds


def create_study(
    folder: Path, validation: Path, test: Path | None, choices: Choices
) -> tuple[Settings, list[str]]:
    """Write study.toml, and a task.py if there is none. Bad input writes nothing."""
    if (folder / SETTINGS_FILE).exists():
        raise InputError(f"{folder / SETTINGS_FILE}: it exists. Edit it, or choose another folder.")
    if folder.is_file():
        raise InputError(f"{folder}: this is a file, and a study is a folder. Choose another name.")
    task = TaskFile.read(folder)
    loader = choices.loader
    validation_data = task.loaded(loader, validation)
    test_data = task.loaded(loader, test) if test else None
    draft = draft_study(validation_data, test_data, choices.hints, choices.classes)

    data = draft.data | {"loader": loader}
    for key, path in (("validation", validation), ("test", test)):
        if path:
            data[key] = os.path.relpath(path.resolve(), folder.resolve())
    name = choices.model or draft.preset
    table = {"data": data, "model": {"name": name, "files": _weights_named_in(task)}}
    drafted = new_study_settings() | {"valuation.metric": draft.metric}
    table = with_dotted_keys(table, drafted | choices.settings)
    flags = {"model.name": "--model", "data.loader": "--loader"}
    flags |= dict.fromkeys(choices.settings, "--set")
    settings = validate_settings(table, str(validation), flags)

    from fedtally.server.run.setup import check_study  # late, so that a refusal needs no torch

    study = Study.with_settings(folder, settings)
    check_study(study)
    if name in PRESETS and not task.path.exists():
        data_settings = settings.data
        starter = _STARTER.format(
            name=name, shape=data_settings.shape, classes=data_settings.task_type.outputs
        )
        write_atomically(folder / TASK_FILE, starter)
    write_atomically(folder / SETTINGS_FILE, render_settings(settings))
    return settings, draft.notes + advice_on_metric(study.validation_set(), settings)


def describe_study(folder: Path, settings: Settings, notes: Sequence[str]) -> str:
    """Return what `init` prints about a new study."""
    data = settings.data
    model = settings.model
    unlabelled = "" if data.validation_labels else " (the validation set has no labels)"
    shape = " x ".join(map(str, data.shape))
    form = f"a table, as {shape} numbers" if data.columns else f"{data.input} of shape {shape}"
    preset_note = " (a preset, whatever task.py holds)" if model.name in PRESETS else ""
    rows = {
        "classes": listing(data.classes, most=12) + unlabelled,
        "input": form,
        "labels": data.label_column,
        "numbers": listing([c.name for c in data.columns if not c.categories], most=30),
        "categories": listing([f"{c.name} ({c.width})" for c in data.columns if c.categories], 30),
        "model": model.name + preset_note,
        "its files": listing(model.files),
    }
    return "\n".join(
        [
            f"Wrote {folder / SETTINGS_FILE}",
            *(f"  {heading + ':':12}{text}" for heading, text in rows.items() if text),
            *(f"Note: {note}" for note in notes),
            f"Next: fedtally simulate {shlex.quote(str(folder))} --sites SITES --out RUN",
        ]
    )


def _weights_named_in(task: TaskFile) -> list[str]:
    """Return the files of weights that task.py names.

    Only weights: these files go to every member, and a validation set must not.
    """
    folder = task.path.parent
    found = (path for suffix in _WEIGHTS for path in folder.rglob(f"*{suffix}") if task.source)
    named = (path for path in found if path.is_file() and os.fsencode(path.name) in task.source)
    return sorted(path.relative_to(folder).as_posix() for path in named)
