"""Making a study encode its data as the model that it starts from was trained to take it."""

from dataclasses import replace
from pathlib import Path
from typing import Any, Final

from safetensors import SafetensorError, safe_open

from fedtally.common.data.labels import column_key, label_key
from fedtally.common.data.spec import DataSettings
from fedtally.common.errors import InputError
from fedtally.common.model.file import ModelCard, read_model_file
from fedtally.common.study.drafting import Draft
from fedtally.common.study.settings import PRESETS
from fedtally.common.util.wording import listing

_ENCODING: Final = (
    "classes",
    "target_mean",
    "target_deviation",
    "shape",
    "columns",
    "fields",
    "max_tokens",
)


def card_of(path: Path) -> ModelCard | None:
    """Return the card of a file that fedtally wrote, or None for any other file."""
    try:
        with safe_open(path, "numpy") as file:
            has_card = "fedtally" in (file.metadata() or {})
    except (OSError, SafetensorError):  # whoever loads the weights says what is wrong with them
        return None
    return read_model_file(path)[1] if has_card else None


def with_encoding_of(start: Path, draft: Draft) -> Draft:
    """Return the draft with the encoding and the preset of the model file that it starts from."""
    card = card_of(start)
    if card is None:
        return draft
    theirs = card.data
    ours = draft.data
    if theirs.task != ours["task"]:
        raise InputError(
            f"{start}: this model's task is {theirs.task}, and the study's is {ours['task']}. Give "
            f"--task {theirs.task}, or start from another model."
        )
    if (theirs.input, bool(theirs.fields)) != (ours["input"], bool(ours.get("fields"))):
        raise InputError(
            f"{start}: this model takes {_input_words(theirs.input, theirs.fields)}, and the study "
            f"has {_input_words(ours['input'], ours.get('fields'))}. Give the data in its form."
        )
    if set(map(label_key, theirs.classes)) != set(map(label_key, ours["classes"])):
        raise InputError(
            f"{start}: this model predicts {listing(theirs.classes, most=12)}, and the study has "
            f"{listing(ours['classes'], most=12)}. Give a validation set with the model's classes."
        )
    taken = theirs.model_dump(mode="json", include=set(_ENCODING))
    # A later setting is not dumped while it has its default.
    keys = {name.replace("_", "-") for name in _ENCODING}
    data = {key: value for key, value in ours.items() if key not in keys} | taken
    note = f"The study encodes and scales its data as {start.name} was trained to take it."
    known = {column_key(column.name) for column in theirs.columns}
    if new := [repr(c["name"]) for c in ours["columns"] if column_key(c["name"]) not in known]:
        note += f" That leaves out {listing(new)}."
    # The draft's own notes were about an encoding that no longer holds.
    draft = replace(draft, data=data, notes=[note])
    if card.model not in PRESETS:
        return draft
    version = {"versions.presets": card.versions.of("presets")}
    return replace(draft, preset=card.model, settings=draft.settings | version)


def require_encoding_of(start: Path, data: DataSettings) -> None:
    """Refuse a study whose data would reach the starting model otherwise than in its training."""
    card = card_of(start)
    if card is None:
        return
    ours = _encoding(data)
    differing = [key for key, value in _encoding(card.data).items() if ours[key] != value]
    if differing:
        raise InputError(
            f"{start}: this model was trained with other values of {listing(differing)}, so it "
            "would misread the study's data. Make the study with `fedtally init --set "
            "model.start=FILE`, which takes them from the file."
        )


def _encoding(data: DataSettings) -> dict[str, Any]:
    """Return all that decides what a model's inputs and outputs mean, by dotted key."""
    values = {name: getattr(data, name) for name in ("task", *_ENCODING)}
    values["classes"] = [label_key(name) for name in data.classes]
    values["columns"] = [
        (column_key(c.name), [*map(label_key, c.categories)], c.mean, c.deviation, c.fill)
        for c in data.columns
    ]
    return {f"data.{name.replace('_', '-')}": value for name, value in values.items()}


def _input_words(kind: str, fields: object) -> str:
    if kind == "text":
        return "text through a tokenizer" if fields else "text as hashed words"
    if fields:
        return "named inputs"
    return "a table" if kind == "table" else kind
