"""What a deployment's latest run is doing, which its ServerApp notes for `status` and `follow`.

A member answers one request at a time, so asking it during a run would only hold the run up.
"""

import time
from datetime import datetime
from pathlib import Path
from typing import Final, Literal, Self

from pydantic import BaseModel, Field

from fedtally.common.errors import InputError, RunError
from fedtally.common.util.files import is_held
from fedtally.common.util.progress import Event, EventReader
from fedtally.deploy.bundle.records import ACTIVITY_FOLDER, Record
from fedtally.server.run.folder import RunFolder

LOCK_FILE: Final = f"{ACTIVITY_FOLDER}/run.lock"
"""Held by the ServerApp, so that its end shows even if it is killed."""


class MemberActivity(BaseModel, frozen=True):
    """What one member is working on, and what its replies have shown."""

    work: str = ""
    """The request that it has yet to answer, as in `RequestWords`."""
    asked_at: datetime | None = None
    has_answered: bool = False
    examples: int | None = None
    failure: str = ""
    """Why its last reply was no answer. Completes "It ..."."""
    notes: tuple[str, ...] = ()


class Activity(Record, frozen=True):
    """The bundle's record of its latest run."""

    file = f"{ACTIVITY_FOLDER}/run.json"

    out: str
    started: datetime
    first_event: int
    """The offset in the run's log of events at which this start, or resumption, begins."""
    end: Literal["finished", "stopped", "failed"] | None = None
    """None while the run lasts, and for ever if it was killed."""
    error: str = ""
    members: dict[str, MemberActivity] = Field(default_factory=dict)

    @classmethod
    def latest(cls, coordinator: Path) -> Self | None:
        """Read the bundle's record, if it has had a run."""
        return cls.read(coordinator) if (coordinator / cls.file).exists() else None

    def events(self) -> EventReader:
        """Return a reader of the run's events, from its start."""
        return EventReader(RunFolder(Path(self.out)).events, self.first_event)

    def last_step(self) -> Event | None:
        """Return the latest report of the run's progress."""
        steps = [event for event in self.events().new_events() if event.total is not None]
        return steps[-1] if steps else None


def is_running(coordinator: Path) -> bool:
    """Tell whether the bundle's ServerApp is running a study now."""
    return is_held(coordinator / LOCK_FILE)


def follow(coordinator: Path, activity: Activity) -> None:
    """Log the run's events until it ends, and raise its cause unless it finished."""
    if not RunFolder(Path(activity.out)).holds_a_run():
        raise InputError(f"{activity.out}: the latest run was here, and has been moved or deleted.")
    reader = activity.events()
    while True:
        was_running = is_running(coordinator)  # asked first, so that no last event is missed
        for event in reader.new_events():
            event.emit()
        if not was_running:
            break
        time.sleep(0.5)
    ended = Activity.read(coordinator)
    if ended.end != "finished":
        raise RunError(
            ended.error or f"The run was {ended.end or 'killed'}. --resume continues it."
        )
