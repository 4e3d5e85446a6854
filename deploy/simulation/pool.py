"""How many simulated members run at once, and what each asks of Ray."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self


@dataclass(frozen=True)
class Node:
    name: str
    cpus: int
    gpus: int


@dataclass(frozen=True)
class Pool:
    """Flower fills every node with workers, so their number is steered by what each asks for."""

    nodes: tuple[Node, ...]
    """Those that get a worker."""
    cpus_each: int

    @classmethod
    def fitted(cls, nodes: Sequence[Node], members: int, threads: int) -> Self | None:
        """The fewest workers that keep members from waiting. None if no node can hold one."""
        roomy = [node for node in nodes if node.cpus >= threads]
        hosts = [node for node in roomy if node.gpus] or roomy
        pools = [
            cls(tuple(node for node in hosts if node.cpus >= cpus), cpus)
            for cpus in range(max((node.cpus for node in hosts), default=0), threads - 1, -1)
        ]
        return max(pools, key=lambda pool: pool.at_once(members), default=None)

    @property
    def workers(self) -> int:
        return sum(node.cpus // self.cpus_each for node in self.nodes)

    @property
    def gpus_each(self) -> float:
        crowds = [math.ceil(n.cpus // self.cpus_each / n.gpus) for n in self.nodes if n.gpus]
        # Just under a share: Flower rounds it to float32, in which ten tenths are over one.
        return 9999 // max(crowds) / 10_000 if crowds else 0.0

    def at_once(self, members: int) -> int:
        # Flower feeds its workers from a default ThreadPoolExecutor on this machine.
        return min(members, self.workers, 32, (os.cpu_count() or 1) + 4)

    def turns(self, members: int) -> int:
        return math.ceil(members / self.at_once(members))
