"""Making a study encode its data as the model that it starts from was trained to take it."""

from dataclasses import replace
from pathlib import Path
from typing import Final

from safetensors import SafetensorError

from fedtally.common.data.labels import column_key, label_key
from fedtally.common.errors import InputError
from fedtally.common.model.file import has_card, read_model_file
from fedtally.common.study.drafting import Draft
from fedtally.common.study.settings import PRESETS
from fedtally.common.util.wording import listing

_ENCODING: Final = (
    "classes",
    "target_mean",
    "target_deviation",
    "shape",
    "columns",
    "features",
    "fields",
    "max_tokens",
)


def with_encoding_of(start: Path, draft: Draft) -> Draft:
    """Return the draft with the encoding and the preset of the model file that it starts from."""
    try:
        if not (start.is_file() and has_card(start)):
            return draft
    except SafetensorError:  # `read_start` says what is wrong with it
        return draft
    _, card = read_model_file(start)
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


def _input_words(kind: str, fields: object) -> str:
    if kind == "text":
        return "text through a tokenizer" if fields else "text as hashed words"
    if fields:
        return "named inputs"
    return "a table" if kind == "table" else kind
