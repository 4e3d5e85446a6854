"""Choosing the reader for a path."""

from pathlib import Path
from typing import Literal

from fedtally.common.datasets import folders, npz
from fedtally.common.datasets.examples import Description, Examples
from fedtally.common.errors import InputError
from fedtally.common.settings import DataSettings

Split = Literal["train", "val", "test"]


def describe_examples(path: Path, split: Split = "val") -> Description:
    return folders.describe(path) if _is_folder(path) else npz.describe(path, split)


def read_examples(path: Path, spec: DataSettings, split: Split) -> Examples:
    """Read data as the study defines it. `split` picks from an archive that holds several."""
    labelled = split != "val" or spec.validation_labels
    if _is_folder(path):
        return folders.read(path, spec, labelled)
    return npz.read(path, spec, split, labelled)


def _is_folder(path: Path) -> bool:
    if not path.exists():
        raise InputError(f"{path}: no such file or folder. Check the path.")
    if not path.is_dir() and path.suffix.lower() != ".npz":
        raise InputError(
            f"{path}: data is an .npz file or a folder of class folders. Convert this file, or "
            "move it away if it is not data."
        )
    return path.is_dir()
