"""A study: what the consortium agreed, as a folder with study.toml and task.py."""

import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Final

from pydantic import BaseModel

from fedtally.common.datasets.examples import Examples
from fedtally.common.datasets.listing import hash_of_files
from fedtally.common.datasets.reader import read_examples
from fedtally.common.errors import InputError
from fedtally.common.rules import Change, Rules, changes_between, hash_of, rules_of
from fedtally.common.settings import Settings
from fedtally.common.study_file import read_settings

SETTINGS_FILE: Final = "study.toml"
TASK_FILE: Final = "task.py"


class Study(BaseModel, frozen=True, ser_json_bytes="base64", val_json_bytes="base64"):
    """Both files are read once, so that editing them can't change a run that is under way."""

    folder: Path
    settings: Settings
    task_source: bytes
    validation_digest: str
    agreed: Rules
    """As the files have them, whatever `--set` has done to the settings."""

    def __hash__(self) -> int:
        return hash((self.folder, self.settings, self.task_source))

    @classmethod
    def load(
        cls,
        folder: Path,
        overrides: Mapping[str, Any] | None = None,
        validation_digest: str | None = None,
    ) -> "Study":
        """A kit has no validation set, and gives its hash."""
        path = folder / SETTINGS_FILE
        study = cls.with_settings(folder, read_settings(path, {}), validation_digest)
        settings = read_settings(path, overrides or {})
        is_same_set = settings.data.validation == study.settings.data.validation
        digest = study.validation_digest if is_same_set else _hash_of_validation(folder, settings)
        return study.model_copy(update={"settings": settings, "validation_digest": digest})

    @classmethod
    def with_settings(
        cls, folder: Path, settings: Settings, validation_digest: str | None = None
    ) -> "Study":
        task = folder / TASK_FILE
        source = task.read_bytes() if task.is_file() else b""
        if validation_digest is None:
            validation_digest = _hash_of_validation(folder, settings)
        return cls(
            folder=folder.resolve(),
            settings=settings,
            task_source=source,
            validation_digest=validation_digest,
            agreed=rules_of(settings, hashlib.sha256(source).hexdigest(), validation_digest),
        )

    @property
    def task_digest(self) -> str:
        return hashlib.sha256(self.task_source).hexdigest()

    @property
    def digest(self) -> str:
        return hash_of(self.agreed)

    @property
    def rules(self) -> Rules:
        """Those in force."""
        return rules_of(self.settings, self.task_digest, self.validation_digest)

    @property
    def changes(self) -> tuple[Change, ...]:
        return changes_between(self.agreed, self.rules)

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


def _hash_of_validation(folder: Path, settings: Settings) -> str:
    """Empty for a set that isn't there, which is refused when it is read."""
    path = folder / settings.data.validation
    return hash_of_files(path) if settings.data.validation and path.exists() else ""
