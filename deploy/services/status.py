"""Who is connected to a deployment, and whose data passed its check."""

from dataclasses import dataclass
from pathlib import Path
from typing import Final

from fedtally.common.protocol.failures import Failure
from fedtally.common.protocol.requests import Profile
from fedtally.common.study.job import Job
from fedtally.deploy.bundle.deployment import deployed_study
from fedtally.deploy.bundle.records import Registry
from fedtally.deploy.services.superlink import SuperLink
from fedtally.server.federation.federation import Federation

_SHORT_DEADLINES: Final = {"federation.deadline": 10, "federation.grace": 10}


@dataclass(frozen=True)
class MemberStatus:
    """One member's row in `fedtally status`."""

    name: str
    has_key: bool
    connected: bool
    answer: Profile | Failure


def poll_members(coordinator: Path) -> list[MemberStatus]:
    """Ask every registered member for its profile, and return their statuses by name."""
    registry = Registry.read(coordinator)
    job = Job(
        study=deployed_study(coordinator, _SHORT_DEADLINES),
        members=tuple(registry.members),
        out=Path(),
        report_only=True,
    )
    with SuperLink(coordinator).grid("fedtally-status") as grid:
        federation = Federation(grid, job)
        connected = federation.nodes()
        federation.fetch_profiles()
    answers = federation.roster.profiles | federation.roster.failures
    return [
        MemberStatus(name, key is not None, name in connected, answers[name])
        for name, key in sorted(registry.members.items())
    ]
