"""Reading `model.start`: the weights that a study starts from, in place of fresh ones."""

from pathlib import Path
from typing import Final

import numpy as np
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import nn

from fedtally.common.data.spec import DataSettings
from fedtally.common.errors import InputError
from fedtally.common.model.file import has_card, read_model_file
from fedtally.common.model.frozen import FINGERPRINT
from fedtally.common.model.weights import fingerprint_of
from fedtally.common.util.arrays import Arrays
from fedtally.common.util.progress import log
from fedtally.common.util.wording import listing

_SAME_DATA: Final = "Copy those settings from the [data] table of the study that trained it."


def read_start(path: Path, model: nn.Module, data: DataSettings) -> Arrays:
    """Return the weights in a model file or a safetensors state_dict, if they fit the model."""
    if not path.is_file():
        raise InputError(f"{path}: model.start names this file, and it is not there.")
    try:
        weights = _trained_weights(path, data) if has_card(path) else _state_dict(path)
    except SafetensorError as error:
        raise InputError(
            f"{path}: model.start must be a whole safetensors file. A .pt or .pth file is never "
            "opened, since it can run code. Save it with safetensors.torch.save_model(model, path)."
        ) from error
    _require_fit(path, weights, model)
    weights.pop(FINGERPRINT, None)
    return _with_tied_names(weights, model)


def _state_dict(path: Path) -> Arrays:
    """Read a plain state_dict, in float32 whatever precision it was saved in."""
    return {
        name: (tensor.float() if tensor.is_floating_point() else tensor).numpy().copy()
        for name, tensor in load_file(path).items()
    }


def _trained_weights(path: Path, data: DataSettings) -> Arrays:
    """Read a model file, whose inputs and outputs must mean what the study's do."""
    weights, card = read_model_file(path)
    theirs = _meaning(card.data)
    if keys := [key for key, value in _meaning(data).items() if value != theirs[key]]:
        raise InputError(f"{path}: it was trained with another {listing(keys)}. {_SAME_DATA}")
    theirs = _scaling(card.data)
    if keys := [key for key, value in _scaling(data).items() if value != theirs[key]]:
        log.warning(
            "%s was trained with another scaling in %s, so it may start worse than it ended. %s",
            path,
            listing(keys),
            _SAME_DATA,
        )
    return weights


def _meaning(data: DataSettings) -> dict[str, object]:
    return {
        "data.task": data.task,
        "data.classes": data.classes,
        "data.columns": [(column.name, column.categories) for column in data.columns],
    }


def _scaling(data: DataSettings) -> dict[str, object]:
    return {
        "data.columns": [(column.mean, column.deviation) for column in data.columns],
        "data.target-mean": data.target_mean,
        "data.target-deviation": data.target_deviation,
    }


def _with_tied_names(weights: Arrays, model: nn.Module) -> Arrays:
    """Give a tied weight under all its names. safetensors saves it under only one."""
    state = model.state_dict(keep_vars=True)
    by_tensor = {id(state[name]): array for name, array in weights.items() if name in state}
    tied = {name: by_tensor[id(each)] for name, each in state.items() if id(each) in by_tensor}
    return tied | weights


def _require_fit(path: Path, weights: Arrays, model: nn.Module) -> None:
    """Refuse weights that are not the model's, and name the layers that differ."""
    state = model.state_dict()
    given = _with_tied_names(weights, model)
    left_frozen_out = given.pop(FINGERPRINT, None) is not None
    missing = [name for name in state if name not in given]
    faults = {
        "it lacks": [] if left_frozen_out else missing,
        "the model has no": [name for name in given if name not in state],
        "shapes differ at": [
            f"{name} ({list(array.shape)}, for the model's {list(state[name].shape)})"
            for name, array in given.items()
            if name in state and array.shape != state[name].shape
        ],
        "it has NaN or infinity in": [n for n, a in given.items() if not np.isfinite(a).all()],
    }
    if found := [f"{fault} {listing(names)}" for fault, names in faults.items() if names]:
        raise InputError(f"{path}: model.start doesn't fit the model: {'; '.join(found)}.")
    if left_frozen_out:
        fix = "Have task.py load those that it was trained on."
        fingerprint_of(model, missing).require_same(weights, str(path), fix)
