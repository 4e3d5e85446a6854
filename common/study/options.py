"""Checking the task and the columns that a user names for a new study."""

from collections.abc import Mapping, Sequence
from typing import Any, get_args

from fedtally.common.data.examples import ColumnKind, Hints
from fedtally.common.data.labels import column_key
from fedtally.common.data.missing import as_codes
from fedtally.common.data.spec import LimitReading
from fedtally.common.errors import InputError, suggest
from fedtally.common.tasks.multi_label import MultiLabel
from fedtally.common.tasks.registry import TASK_TYPES
from fedtally.common.util.wording import listing


def hints_of(
    *,
    task: str | None,
    label_columns: Sequence[str],
    time_column: str,
    text_column: str,
    kinds: Mapping[str, ColumnKind],
    settings: Mapping[str, Any],
    header: Sequence[str] = (),
    identifier_column: str = "",
    missing: object = (),
) -> Hints:
    """Return the options of `init` as hints, or refuse any that would have no effect.

    `settings` are the user's own, by dotted key. Those that bear on reading count as options.
    """
    task = _one_value("--task", task, "data.task", settings) or "classification"
    time_column = _one_value("--time-column", time_column, "data.time-column", settings)
    text_column = _one_value("--text-column", text_column, "data.text-column", settings)
    identifier_column = _one_value(
        "--identifier-column", identifier_column, "data.identifier-column", settings
    )
    if task not in TASK_TYPES:
        raise InputError(
            f"--task {task}: no such task.{suggest(task, TASK_TYPES)} Use {', '.join(TASK_TYPES)}."
        )
    has_many_labels = task == MultiLabel.name
    if len(label_columns) > 1 and not has_many_labels:
        raise InputError(
            f"--label-column: {task} takes one, and got {listing([*map(repr, label_columns)])}. To "
            "predict a yes or a no for each, give --task multi-label. For a time and an event, "
            "give --task survival and --time-column."
        )
    max_tokens = settings.get("data.max-tokens")
    if max_tokens is not None and (type(max_tokens) is not int or max_tokens < 1):
        raise InputError(f"data.max-tokens can't be {max_tokens!r}: give a whole number above 0.")
    positive = settings.get("data.positive")
    limits = settings.get("data.limits", "limit")
    if limits not in (None, *get_args(LimitReading)):
        raise InputError(
            f"data.limits can't be {limits!r}: use {', '.join(get_args(LimitReading))}."
        )
    hints = Hints(
        label_column=label_columns[0] if label_columns and not has_many_labels else "",
        label_columns=tuple(label_columns) if has_many_labels else (),
        header=tuple(header),
        kinds=dict(kinds),
        task=task,
        time_column=time_column,
        text_column=text_column,
        positive="" if positive is None else str(positive),
        max_tokens=max_tokens,
        identifier_column=identifier_column,
        missing=_missing_codes(missing, settings),
        limits=limits,
    )
    _check_columns(hints)
    return hints


def _one_value(option: str, given: str | None, key: str, settings: Mapping[str, Any]) -> str:
    """Return what an option says, or else the setting that says the same."""
    value = str(settings.get(key, given or ""))
    if given and given != value:
        raise InputError(f"{option} is {given!r}, and {key} is {value!r}. Give only one of them.")
    return value


def _missing_codes(given: object, settings: Mapping[str, Any]) -> tuple[str, ...]:
    """Return the codes that the option and the setting declare between them."""
    try:
        return tuple(dict.fromkeys(as_codes([given, settings.get("data.missing", ())])))
    except ValueError as error:
        raise InputError(f"data.missing: {error}.") from error


def _check_columns(hints: Hints) -> None:
    if hints.time_column and not hints.takes_times:
        raise InputError(
            f"--time-column: {hints.task} has no times. Give --task survival, or leave it out."
        )
    jobs = [*hints.task_type.target_columns, hints.text_column, hints.identifier_column]
    named = [name for name in jobs if name]
    keys = [column_key(name) for name in named]
    for name, key in zip(named, keys, strict=True):
        if keys.count(key) > 1:
            raise InputError(f"The column {name!r} is named twice. A column has one job.")
    if hints.text_column and (inputs := [n for n, k in hints.kinds.items() if k != "ignore"]):
        raise InputError(
            f"--column {inputs[0]}: with --text-column, the model reads only the text. Leave one "
            "of the two options out."
        )
