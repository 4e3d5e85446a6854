"""A study's rules: all that bears on its results, in the form that its hash covers."""

import hashlib
import json
from collections.abc import Iterable
from typing import Final

from pydantic import BaseModel, JsonValue

from fedtally.common.study.settings import Settings, with_dotted_keys

Rules = dict[str, JsonValue]
"""The settings by dotted key, and the hashes of the task and the validation set."""

TASK: Final = "task.py"
VALIDATION: Final = "validation set"


class Change(BaseModel, frozen=True):
    """A rule that a run follows in place of the study's."""

    key: str
    agreed: JsonValue
    used: JsonValue

    def __str__(self) -> str:
        if self.key in (TASK, VALIDATION):
            return f"another {self.key}"
        agreed, used = (
            "unset" if value is None else json.dumps(value, ensure_ascii=False)
            for value in (self.agreed, self.used)
        )
        return f"{self.key} = {used} (agreed: {agreed})"


def rules_of(settings: Settings, task_digest: str, validation_digest: str) -> Rules:
    return settings.agreed() | {TASK: task_digest, VALIDATION: validation_digest}


def settings_of(rules: Rules) -> Settings:
    by_key = {key: value for key, value in rules.items() if key not in (TASK, VALIDATION)}
    return Settings.model_validate(with_dotted_keys({}, by_key))


def hash_of(rules: Rules) -> str:
    return hashlib.sha256(json.dumps(rules, sort_keys=True).encode()).hexdigest()


def used_values(changes: Iterable[Change]) -> Rules:
    return {change.key: change.used for change in changes}


def changes_between(agreed: Rules, used: Rules) -> tuple[Change, ...]:
    return tuple(
        Change(key=key, agreed=value, used=used.get(key))
        for key, value in agreed.items()
        if used.get(key) != value
    )
