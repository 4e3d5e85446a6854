"""A trained model's file: its weights, with all that turns raw data into its inputs."""

from pathlib import Path
from typing import Final, Literal

from pydantic import BaseModel
from safetensors import SafetensorError, safe_open
from safetensors.numpy import load_file, save

from fedtally.common.data.spec import DataSettings
from fedtally.common.errors import InputError
from fedtally.common.study.settings import Settings
from fedtally.common.util.arrays import Arrays

# One key, because safetensors writes several in a random order, and equal runs give equal files.
_KEY: Final = "fedtally"


class ModelCard(BaseModel, frozen=True):
    format: Literal[1] = 1
    model: str
    data: DataSettings


def model_file(weights: Arrays, settings: Settings) -> bytes:
    data = settings.data.model_copy(update={"validation": "", "test": ""})
    return save(weights, {_KEY: ModelCard(model=settings.model.name, data=data).model_dump_json()})


def read_model_file(path: Path) -> tuple[Arrays, ModelCard]:
    try:
        with safe_open(path, "numpy") as file:
            return load_file(path), ModelCard.model_validate_json(file.metadata()[_KEY])
    except (OSError, KeyError, TypeError, ValueError, SafetensorError) as error:
        raise InputError(
            f"{path}: this is missing, damaged, from a newer fedtally, or not a trained model. "
            "Name a file in a run's models folder."
        ) from error
