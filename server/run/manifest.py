"""run.json: what a run was started with, so that only the same run is resumed."""

from collections.abc import Iterator
from typing import Any, Final, Literal

from pydantic import BaseModel

from fedtally.common.study.settings import Settings

RUN_FORMAT: Final = 1
TEST_SET: Final = "the test set"

# Round one doesn't read these, so a consortium can choose them after it has seen the report.
_PLAN_KEYS: Final = frozenset(
    f"training.{key}" for key in ("start", "weights", "selection", "draws", "share-blend", "groups")
)


class Manifest(BaseModel, frozen=True):
    format: Literal[1] = RUN_FORMAT
    settings: Settings
    overrides: dict[str, Any]
    members: tuple[str, ...]
    digests: dict[str, str]
    """A hash of each input, by the words that name it to a user."""

    def changes_since(
        self, earlier: "Manifest", has_evidence: bool, training_began: bool
    ) -> Iterator[str]:
        """What stops this from being the earlier run, resumed."""
        now, then = self.settings.agreed(), earlier.settings.agreed()
        free = set() if training_began else {*_PLAN_KEYS, TEST_SET}
        # Teachers and the forecast follow these two, and the report keeps the rounds it was for.
        if has_evidence and then["valuation.method"] != "space-avg":
            free |= {"training.rounds", *([] if training_began else ["training.local-epochs"])}
        for key in now:
            if now[key] != then[key] and key not in free:
                yield f"{key} was {then[key]} and is now {now[key]}"
        if self.members != earlier.members:
            differing = sorted(set(self.members) ^ set(earlier.members))
            yield f"the members differ by {', '.join(differing)}"
            return
        for name in self.digests | earlier.digests:
            if self.digests.get(name) != earlier.digests.get(name) and name not in free:
                yield f"{name} has changed"
