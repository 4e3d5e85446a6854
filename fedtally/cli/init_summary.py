"""What `init` prints about a new study."""

import shlex
from collections.abc import Sequence
from pathlib import Path

from fedtally.common.data.spec import Column, DataSettings
from fedtally.common.study.settings import PRESETS, Settings
from fedtally.common.study.study import SETTINGS_FILE
from fedtally.common.util.wording import listing


def describe_study(folder: Path, settings: Settings, notes: Sequence[str]) -> str:
    """Return the study's main settings, the notes on it, and the next command."""
    data = settings.data
    model = settings.model
    preset_note = " (a preset, whatever task.py holds)" if model.name in PRESETS else ""
    rows = {
        "task": data.task,
        **_target_rows(data),
        "metric": settings.valuation.metric,
        "input": _input_words(data),
        "numbers": listing([_with_unit(c) for c in data.columns if not c.categories], most=30),
        "categories": listing([f"{c.name} ({c.width})" for c in data.columns if c.categories], 30),
        "missing": listing(data.missing, most=12),
        "judged on": "" if data.validation else "members' holdouts",
        "model": model.name + preset_note,
        "its files": listing(model.files),
        "packages": listing(model.packages, most=12),
        "its start": model.start,
    }
    return "\n".join(
        [
            f"Wrote {folder / SETTINGS_FILE}",
            *(f"  {heading + ':':12}{text}" for heading, text in rows.items() if text),
            *(f"Note: {note}" for note in notes),
            f"Next: fedtally simulate {shlex.quote(str(folder))} --sites SITES --out RUN",
        ]
    )


def _target_rows(data: DataSettings) -> dict[str, str]:
    """Return the rows on what is predicted. Those that mean nothing for the task are empty."""
    classes_are_labels = data.task_type.target_columns == data.classes
    unlabelled = "" if data.validation_labels else " (the validation set has no labels)"
    column_heading = "events" if data.time_column else "labels" if data.classes else "target"
    rows = {
        "labels" if classes_are_labels else "classes": listing(data.classes, most=12) + unlabelled,
        "times": data.time_column,
    }
    if data.label_column:
        rows[column_heading] = data.label_column
    if data.positive:
        rows["positive"] = f"{data.positive} (to change it: --set data.positive=VALUE)"
    if (data.target_mean, data.target_deviation) != (0, 1):
        rows["scale"] = f"mean {data.target_mean:.4g}, deviation {data.target_deviation:.4g}"
    return rows


def _with_unit(column: Column) -> str:
    return f"{column.name} (in {column.unit})" if column.unit else column.name


def _input_words(data: DataSettings) -> str:
    shape = " x ".join(map(str, data.shape))
    if data.tokenizer:
        return f"the text in {data.text_column}, as {data.max_tokens} tokens of {data.tokenizer}"
    if data.text_column:
        return f"the text in {data.text_column}, with its words hashed into {shape} numbers"
    if data.fields:
        return listing([field.name for field in data.fields])
    return f"a table, as {shape} numbers" if data.columns else f"{data.input} of shape {shape}"
