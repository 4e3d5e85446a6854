"""A study: what the consortium agreed, as a folder with study.toml and task.py."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Final

from pydantic import BaseModel

from fedtally.common.datasets.examples import Examples
from fedtally.common.datasets.reader import read_examples
from fedtally.common.errors import InputError
from fedtally.common.settings import Settings
from fedtally.common.study_file import read_settings

SETTINGS_FILE: Final = "study.toml"
TASK_FILE: Final = "task.py"


class Study(BaseModel, frozen=True, ser_json_bytes="base64", val_json_bytes="base64"):
    """Both files are read once, so that editing them can't change a run that is under way."""

    folder: Path
    settings: Settings
    task_source: bytes

    @classmethod
    def load(cls, folder: Path, overrides: Mapping[str, Any] | None = None) -> "Study":
        return cls.with_settings(folder, read_settings(folder / SETTINGS_FILE, overrides or {}))

    @classmethod
    def with_settings(cls, folder: Path, settings: Settings) -> "Study":
        task = folder / TASK_FILE
        source = task.read_bytes() if task.is_file() else b""
        return cls(folder=folder.resolve(), settings=settings, task_source=source)

    @property
    def task_digest(self) -> str:
        return hashlib.sha256(self.task_source).hexdigest()

    @property
    def digest(self) -> str:
        agreed = json.dumps([self.settings.agreed(), self.task_digest], sort_keys=True)
        return hashlib.sha256(agreed.encode()).hexdigest()

    def validation_set(self) -> Examples:
        data = self.settings.data
        if not data.validation:
            raise InputError(f"{self.folder / SETTINGS_FILE}: set data.validation to a path.")
        examples = read_examples((self.folder / data.validation).resolve(), data, "val")
        if not examples.labelled:
            return examples
        counts = examples.class_counts()
        if lacking := [name for name, count in zip(data.classes, counts, strict=True) if not count]:
            raise InputError(
                f"{examples.path}: the validation set has no example of "
                f"{', '.join(map(repr, lacking))}. Add some, or take the class out of the study."
            )
        return examples

    def test_set(self) -> Examples | None:
        data = self.settings.data
        return (
            read_examples((self.folder / data.test).resolve(), data, "test") if data.test else None
        )
