"""A trained model's file: its weights, with all that turns raw data into its inputs."""

import json
from pathlib import Path
from typing import Final, Literal

import numpy as np
from safetensors import safe_open
from safetensors.numpy import load_file, save

from fedtally.common.data.spec import DataSettings
from fedtally.common.model.frozen import FINGERPRINT
from fedtally.common.study.settings import Settings
from fedtally.common.study.versions import VersionSettings
from fedtally.common.util.arrays import Arrays
from fedtally.common.util.formats import Format
from fedtally.common.util.models import StableModel

# One key, because safetensors writes several in a random order, and equal runs give equal files.
_KEY: Final = "fedtally"


class ModelCard(StableModel, frozen=True):
    """What a model file says of its weights: which model they fit, and what data it takes."""

    first_fields = "format model data"

    format: Literal[1] = 1
    model: str
    data: DataSettings
    versions: VersionSettings = VersionSettings()
    """Only that of the presets, once it is past 1."""
    frozen: tuple[tuple[int, int], ...] = ()
    """The fingerprint of the frozen weights, if the file leaves them out."""


_FORMAT: Final = Format(ModelCard, "Name a trained model, which is in a run's models folder.")


def model_file(weights: Arrays, settings: Settings) -> bytes:
    """Return the content of the model file for a study's trained weights."""
    presets = settings.versions.of("presets")
    card = ModelCard(
        model=settings.model.name,
        data=settings.data.model_copy(update={"validation": "", "test": ""}),
        versions=VersionSettings(presets=presets if presets > 1 else None),
        frozen=weights[FINGERPRINT].tolist() if FINGERPRINT in weights else (),
    )
    state = {name: array for name, array in weights.items() if name != FINGERPRINT}
    return save(state, {_KEY: card.model_dump_json()})


def has_card(path: Path) -> bool:
    """Tell whether a safetensors file is a model file, and not a plain state_dict."""
    with safe_open(path, "numpy") as file:
        return _KEY in (file.metadata() or {})


def read_model_file(path: Path) -> tuple[Arrays, ModelCard]:
    """Return a model file's weights and its card."""
    with _FORMAT.reading(path), safe_open(path, "numpy") as file:
        card = _FORMAT.parse(json.loads(file.metadata()[_KEY]), path)
        fingerprint = {FINGERPRINT: np.array(card.frozen)} if card.frozen else {}
        return load_file(path) | fingerprint, card
