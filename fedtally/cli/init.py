"""Starting a study from its validation set."""

import os
import shlex
from dataclasses import asdict, replace
from pathlib import Path

from fedtally.common.datasets.labels import class_names
from fedtally.common.datasets.reader import describe_examples
from fedtally.common.errors import InputError
from fedtally.common.files import write_atomically
from fedtally.common.limits import MAX_CLASSES
from fedtally.common.settings import PRESETS, Settings
from fedtally.common.study import SETTINGS_FILE, TASK_FILE, Study
from fedtally.common.study_file import render_settings, validate_settings
from fedtally.deploy.jobs import check_study
from fedtally.server.report.wording import listing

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


def create_study(
    folder: Path,
    validation: Path,
    test: Path | None,
    model: str | None,
    classes: str | None = None,
    **sections: object,
) -> Settings:
    """Write study.toml, and a task.py if there is none. Bad input writes nothing."""
    if (folder / SETTINGS_FILE).exists():
        raise InputError(f"{folder / SETTINGS_FILE}: it exists. Edit it, or choose another folder.")
    if folder.is_file():
        raise InputError(f"{folder}: this is a file, and a study is a folder. Choose another name.")
    found, source = describe_examples(validation), str(validation)
    labelled = bool(found.classes)
    if labelled and classes is not None:
        raise InputError(f"{validation}: its labels give the classes. Leave out --classes.")
    if classes is not None:
        named = class_names(filter(str.strip, classes.split(",")))
        found, source = replace(found, classes=named), "--classes"
    elif not labelled and test:
        found, source = replace(found, classes=describe_examples(test, "test").classes), str(test)
    elif not labelled:
        raise InputError(
            f"{validation}: it has no labels. Save it with labels=..., or in a folder for each "
            "class. To do without, at a cost in trust, name the classes with --classes A,B,C."
        )
    if not 2 <= len(found.classes) <= MAX_CLASSES:
        raise InputError(
            f"{source}: a study needs 2 to {MAX_CLASSES:,} classes, and its labels make "
            f"{len(found.classes):,}. Give a validation set with examples of every class."
        )
    data = asdict(found) | {"validation-labels": labelled}
    for key, path in (("validation", validation), ("test", test)):
        if path:
            data[key] = os.path.relpath(path.resolve(), folder.resolve())
    name = model or ("cnn" if found.input == "images" else "mlp")
    table = {"data": data, "model": {"name": name}, **sections}
    settings = validate_settings(table, str(validation), {"model.name": "--model"})

    check_study(Study.with_settings(folder, settings))
    if name in PRESETS and not (folder / TASK_FILE).exists():
        starter = _STARTER.format(name=name, shape=found.shape, classes=len(found.classes))
        write_atomically(folder / TASK_FILE, starter)
    write_atomically(folder / SETTINGS_FILE, render_settings(settings))
    return settings


def describe_study(folder: Path, settings: Settings) -> str:
    data, name = settings.data, settings.model.name
    unlabelled = "" if data.validation_labels else " (the validation set has no labels)"
    return (
        f"Wrote {folder / SETTINGS_FILE}\n"
        f"  classes: {listing(data.classes, most=12)}{unlabelled}\n"
        f"  input:   {data.input} of shape {' x '.join(map(str, data.shape))}\n"
        f"  model:   {name}{' (a preset, whatever task.py holds)' if name in PRESETS else ''}\n"
        f"Next: fedtally simulate {shlex.quote(str(folder))} --sites SITES --out RUN"
    )
