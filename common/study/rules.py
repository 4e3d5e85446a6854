"""A study's rules: all that bears on its results, in the form that its hash covers."""

import hashlib
import json
from collections.abc import Iterable
from functools import lru_cache
from typing import Final

from pydantic import BaseModel, JsonValue

from fedtally.common.study.settings import Settings, with_dotted_keys

Rules = dict[str, JsonValue]
"""The settings by dotted key, and the hashes of the task and the validation set.

A setting that came after release 0.1.0 is left out while it has its default.
"""

TASK: Final = "task.py"
VALIDATION: Final = "validation set"


class Change(BaseModel, frozen=True):
    """A rule that a run follows in place of the study's. None stands for a key that is unset."""

    key: str
    agreed: JsonValue
    used: JsonValue

    def __str__(self) -> str:
        if self.key == TASK:
            return f"another {TASK} or model file"
        if self.key == VALIDATION:
            return f"another {self.key}"
        return f"{self.key} = {as_text(self.used)} (agreed: {as_text(self.agreed)})"


def rules_of(settings: Settings, task_digest: str, validation_digest: str) -> Rules:
    """Return the rules of a study with these settings, task and validation set."""
    return settings.agreed() | {TASK: task_digest, VALIDATION: validation_digest}


def settings_of(rules: Rules) -> Settings:
    """Return the settings that these rules hold, with defaults for those that rules leave out."""
    return _settings_in(json.dumps(rules))


@lru_cache(maxsize=4)  # each member's statement asks dozens of times
def _settings_in(text: str) -> Settings:
    rules = json.loads(text)
    by_key = {key: value for key, value in rules.items() if key not in (TASK, VALIDATION)}
    return Settings.model_validate(with_dotted_keys({}, by_key))


def hash_of(rules: Rules) -> str:
    """Return the SHA-256 of the rules, whatever their order."""
    return hashlib.sha256(json.dumps(rules, sort_keys=True).encode()).hexdigest()


def used_values(changes: Iterable[Change]) -> Rules:
    """Return the value that each changed rule was given."""
    return {change.key: change.used for change in changes}


def changes_between(agreed: Rules, used: Rules) -> tuple[Change, ...]:
    """Return the rules that differ, including those that only one side has."""
    return tuple(
        Change(key=key, agreed=agreed.get(key), used=used.get(key))
        for key in agreed | used
        if agreed.get(key) != used.get(key)
    )


def as_text(value: JsonValue) -> str:
    """Return a rule's value as it is shown."""
    return "unset" if value is None else json.dumps(value, ensure_ascii=False)
