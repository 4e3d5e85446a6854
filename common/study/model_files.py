"""The files that a study's model needs beside task.py, and their hash."""

import hashlib
from pathlib import Path, PurePosixPath

from fedtally.common.data.listing import files_below, hash_of_files
from fedtally.common.data.spec import tokenizer_file
from fedtally.common.errors import InputError
from fedtally.common.study.settings import Settings


def files_of(folder: Path, settings: Settings) -> tuple[str, ...]:
    """Return the path of each file, relative to the study's folder, with folders opened up."""
    files = []
    for key, name in _entries(folder, settings):
        if PurePosixPath(name).is_absolute() or ".." in PurePosixPath(name).parts:
            raise InputError(
                f"{name}: {key} names this, and it is outside the study's folder. Copy it in, so "
                "that kits can get it."
            )
        path = folder / name
        below = [f"{name}/{file}" for file in files_below(path)] if path.is_dir() else [name]
        files += [PurePosixPath(file).as_posix() for file in below]
    return tuple(dict.fromkeys(files))


def hash_with_files(content: bytes, folder: Path, settings: Settings) -> str:
    """Return the SHA-256 of some content, such as task.py, and of the model's files."""
    digest = hashlib.sha256(content)
    for _, name in _entries(folder, settings):
        digest.update(hash_of_files(folder / name).encode())
    return digest.hexdigest()


def holds_private_files(path: Path, folder: Path, settings: Settings) -> bool:
    """Tell whether a folder holds the study itself, or its validation or test set."""
    kept_back = [".", *filter(None, (settings.data.validation, settings.data.test))]
    return any((folder / name).resolve().is_relative_to(path.resolve()) for name in kept_back)


def _entries(folder: Path, settings: Settings) -> list[tuple[str, str]]:
    """Return each file or folder that the settings name, after the key that names it."""
    model = settings.model
    entries = [("model.files", name) for name in model.files]
    if model.start:
        entries.append(("model.start", model.start))
    if tokenizer := settings.data.tokenizer:
        is_folder = (folder / tokenizer).is_dir()
        file = PurePosixPath(tokenizer, tokenizer_file(folder / tokenizer).name)
        entries.append(("data.tokenizer", str(file) if is_folder else tokenizer))
    for key, name in entries:
        path = folder / name
        if not path.exists():
            raise InputError(f"{path}: {key} lists this file, and it is not there.")
        if path.is_dir() and holds_private_files(path, folder, settings):
            raise InputError(
                f"{path}: {key} lists this folder, which every member would get, and it holds "
                "study.toml or the coordinator's data. Give the model a folder of its own."
            )
    return entries
