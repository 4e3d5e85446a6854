"""The state that passes from one round to the next."""

from dataclasses import dataclass, field

from fedtally.common.util.arrays import Arrays
from fedtally.server.results.schema import RoundResult


@dataclass(frozen=True)
class RunState:
    """Everything that a run needs to resume after `round`. A checkpoint stores it."""

    round: int
    models: dict[str, Arrays]
    """Each group's model, by the group's label."""
    updates: Arrays = field(default_factory=dict)
    """Each member's latest change to its model, which `clustered-update` clusters by."""
    history: tuple[RoundResult, ...] = ()
    moments: dict[str, Arrays] = field(default_factory=dict)
    """Those of each group's server optimiser, by the group's label. FedAvg has none."""
