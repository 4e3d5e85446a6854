"""Finding the model's files for a new study, and bringing in those that lie elsewhere."""

import filecmp
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Final

from fedtally.common.data.listing import files_below
from fedtally.common.data.spec import TOKENIZER_FILE, tokenizer_file
from fedtally.common.errors import InputError
from fedtally.common.study.task_file import TaskFile
from fedtally.common.util.wording import listing

_WEIGHTS: Final = (".safetensors", ".pt", ".pth", ".bin", ".ckpt")
_CONFIGS: Final = ("config.json", "adapter_config.json")


@dataclass(frozen=True)
class NamedFile:
    """A file that a setting names: where it is now, and its name in the study's folder."""

    source: Path
    name: str
    is_outside: bool = False


def weights_named_in(task: TaskFile) -> list[str]:
    """Return the files of weights, and the folders of saved models, that task.py names.

    Only those: they go to every member, and a validation set must not.
    """
    folder = task.path.parent
    found = (path for suffix in _WEIGHTS for path in folder.rglob(f"*{suffix}") if task.source)
    named = set()
    for path in filter(Path.is_file, found):
        if path.parent != folder and _is_named_saved_model(path.parent, task):
            named.add(path.parent)
        elif os.fsencode(path.name) in task.source:
            named.add(path)
    return sorted(path.relative_to(folder).as_posix() for path in named)


def _is_named_saved_model(path: Path, task: TaskFile) -> bool:
    """Tell whether `save_pretrained` wrote a folder, and a string in task.py ends in its name."""
    ends_a_string = rb"""["'/]""" + re.escape(os.fsencode(path.name)) + rb"""/?["']"""
    has_config = any((path / name).is_file() for name in _CONFIGS)
    return has_config and re.search(ends_a_string, task.source) is not None


def tokenizer_in(folder: Path) -> NamedFile | None:
    """Return the one tokenizer in a study's folder, if it has any."""
    files = files_below(folder) if folder.is_dir() else ()
    found = [file for file in files if file.rpartition("/")[2] == TOKENIZER_FILE]
    names = [file.rpartition("/")[0] or file for file in found]
    if len(names) > 1:
        raise InputError(
            f"{folder}: it has several tokenizers: {listing(names)}. Name one with --set "
            "data.tokenizer=PATH."
        )
    return NamedFile(folder / names[0], names[0]) if names else None


def find_named_file(folder: Path, key: str, written: str) -> NamedFile:
    """Find what a setting names, from the study's folder or else from the current one."""
    given = Path(written).expanduser()
    source = next((path for path in (folder / given, given) if path.exists()), None)
    if source is None:
        raise InputError(f"--set {key}={written}: no such file, in {folder} or here.")
    # Only the folders are resolved, since a file in a model hub's cache is a link.
    source = source.resolve() if source.name == ".." else source.parent.resolve() / source.name
    if source.is_relative_to(folder.resolve()):
        return NamedFile(source, source.relative_to(folder.resolve()).as_posix())
    if key == "data.tokenizer":
        source = tokenizer_file(source)
    if not source.is_file():
        raise InputError(f"--set {key}={written}: {source} is not a file.")
    copy = folder / source.name
    if copy.exists() and not filecmp.cmp(source, copy, shallow=False):
        raise InputError(f"{copy}: a copy of {source} would replace this file. Rename one of them.")
    return NamedFile(source, source.name, is_outside=not copy.exists())
