"""How many simulated members run at once, and what each asks of Ray."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self


@dataclass(frozen=True)
class Node:
    """A machine in a Ray cluster."""

    name: str
    cpus: int
    gpus: int


@dataclass(frozen=True)
class Pool:
    """The Ray workers that run the simulated members.

    Flower fills every node with workers, so their number is steered by the CPUs that each asks for.
    """

    nodes: tuple[Node, ...]
    """The nodes that get a worker."""
    cpus_each: int

    @classmethod
    def fitted(cls, nodes: Sequence[Node], members: int, threads: int) -> Self | None:
        """Return the pool that runs the most members at once with the fewest workers.

        Nodes with a GPU are preferred. The result is None if no node has `threads` CPUs.
        """
        large_enough = [node for node in nodes if node.cpus >= threads]
        hosts = [node for node in large_enough if node.gpus] or large_enough
        most_cpus = max((node.cpus for node in hosts), default=0)
        # From the most CPUs a worker down, so that a tie goes to the pool with fewer workers.
        pools = [
            cls(tuple(node for node in hosts if node.cpus >= cpus), cpus)
            for cpus in range(most_cpus, threads - 1, -1)
        ]
        return max(pools, key=lambda pool: pool.concurrency(members), default=None)

    @property
    def workers(self) -> int:
        """The number of workers that Flower will start."""
        return sum(node.cpus // self.cpus_each for node in self.nodes)

    @property
    def gpus_each(self) -> float:
        """The fraction of a GPU that each worker asks for."""
        workers_per_gpu = [
            math.ceil(node.cpus // self.cpus_each / node.gpus) for node in self.nodes if node.gpus
        ]
        if not workers_per_gpu:
            return 0.0
        # Just under an equal fraction: Flower rounds it to float32, where ten tenths are over one.
        return 9999 // max(workers_per_gpu) / 10_000

    def concurrency(self, members: int) -> int:
        """Return how many of the members run at the same time."""
        # Flower feeds its workers from a default ThreadPoolExecutor on this machine.
        return min(members, self.workers, 32, (os.cpu_count() or 1) + 4)

    def turns(self, members: int) -> int:
        """Return how many batches of members it takes for all to answer one request."""
        return math.ceil(members / self.concurrency(members))
