"""All that a resumed run needs."""

from dataclasses import dataclass, field

from fedtally.common.util.arrays import Arrays
from fedtally.server.results.schema import RoundResult


@dataclass(frozen=True)
class RunState:
    round: int
    models: dict[str, Arrays]
    """Each team's model, by the team's label."""
    updates: Arrays = field(default_factory=dict)
    """Each member's latest change to its model, which `clustered-update` clusters by."""
    history: tuple[RoundResult, ...] = ()
