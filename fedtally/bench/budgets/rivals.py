"""Other estimators of Shapley values, each held to a number of trainings.

A rival pays one training for each different coalition that it reads. Nobody, each member alone and
everyone are free, since a run has those anyway.
"""

from bisect import bisect_right
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Final, NamedTuple, Protocol

import numpy as np

from fedtally.bench import baselines
from fedtally.common.util.arrays import Booleans, Floats
from fedtally.server.valuation.game import Game

# Reading a coalition again is free, so a budget alone would not always end a search for effort.
_MAX_EFFORT_PER_COALITION: Final = 4


class Scores(Protocol):
    """A game that trains a coalition when it is first read."""

    def __call__(self, coalitions: Booleans) -> Floats:
        """Return the coalitions' scores."""

    def so_far(self, coalitions: Booleans) -> Floats:
        """Return them without training anything: NaN for a coalition that isn't trained."""


@dataclass(frozen=True)
class Rival:
    """An estimator whose *effort* is in its own unit, such as permutations."""

    estimate: Callable[[Game, int, int, int], Floats]
    """From a game, its number of members, an effort and a seed to the members' values."""
    effort_for: Callable[[int, int], int] | None = None
    """From the members and a budget to the effort that spends it. None: it is searched for."""
    is_adaptive: bool = False
    """Whether what it reads depends on the scores."""


class Attempt(NamedTuple):
    """One draw of one rival, within one budget."""

    rival: str
    budget: int
    seed: int


class Estimate(NamedTuple):
    """What an estimator made of its budget."""

    values: list[float]
    trainings: int
    """Those that it paid for, which can be fewer than the budget."""


def _tmc(game: Game, members: int, permutations: int, seed: int) -> Floats:
    rng = np.random.default_rng(seed)
    return baselines.tmc(game, members, permutations, baselines.TMC_TOLERANCE, rng)


def _group_testing(game: Game, members: int, effort: int, seed: int) -> Floats:
    tests = effort + 1  # centring needs two
    return baselines.group_testing(game, members, tests, np.random.default_rng(seed))


PAPERS_RIVALS: Final = {
    "tmc": Rival(_tmc, is_adaptive=True),
    "group-testing": Rival(_group_testing),
}


def payable(members: int) -> int:
    """Return the number of coalitions that aren't free."""
    return int(2**members) - members - 2


def estimates_of(
    rivals: Mapping[str, Rival], attempts: Sequence[Attempt], scores: Scores, members: int
) -> dict[Attempt, Estimate]:
    """Run each attempt with as much effort as its budget pays for.

    Training one coalition at a time would be slow. So attempts are rehearsed, all that they lack is
    trained at once, and those that lacked anything run again.
    """
    estimates = {}
    efforts: dict[Attempt, int] = {}
    known: dict[bytes, float] = {}
    while pending := [attempt for attempt in attempts if attempt not in estimates]:
        lacking: set[bytes] = set()
        for attempt in pending:
            rival = rivals[attempt.rival]
            if rival.is_adaptive or attempt not in efforts:
                efforts[attempt] = _most_effort(rival, attempt, _Meter(scores, members, known))
            meter = _Meter(scores, members, known)
            estimate = meter.run(rival, efforts[attempt], attempt.seed)
            if rival.is_adaptive:  # real scores may show that one more step fits
                meter.run(rival, efforts[attempt] + 1, attempt.seed)
            lacking |= meter.lacking
            if not meter.lacking:
                estimates[attempt] = estimate
        if lacking:
            coalitions = np.array([np.frombuffer(key, dtype=bool) for key in sorted(lacking)])
            known.update(zip(sorted(lacking), scores(coalitions).tolist(), strict=True))
    return estimates


def _most_effort(rival: Rival, attempt: Attempt, meter: "_Meter") -> int:
    """Return an effort that fits the budget, where one more would not."""
    if rival.effort_for:
        return rival.effort_for(meter.members, attempt.budget)

    def cost(effort: int) -> int:
        return meter.run(rival, effort, attempt.seed).trainings

    limit = _MAX_EFFORT_PER_COALITION * (attempt.budget + meter.members + 2)
    fits = 1
    while 2 * fits <= limit and cost(2 * fits) <= attempt.budget:
        fits *= 2
    larger = range(fits + 1, min(2 * fits, limit + 1))
    return fits + bisect_right(larger, attempt.budget, key=cost)


@dataclass
class _Meter:
    """Runs rivals without training anything, and notes what they read."""

    scores: Scores
    members: int
    known: dict[bytes, float]
    """What `scores` has said so far, NaN included. Meters share it."""
    lacking: set[bytes] = field(default_factory=set)
    """The coalitions that were read and aren't trained. They passed for no better than nobody."""

    def run(self, rival: Rival, effort: int, seed: int) -> Estimate:
        """Return a rival's values, which mean nothing if it read what is lacking, and its cost."""
        nobody = self._score(np.zeros(self.members, dtype=bool))
        paid = set()

        def game(coalitions: Booleans) -> Floats:
            rows = np.atleast_2d(coalitions).astype(bool)
            gains = np.zeros(len(rows))
            for index, row in enumerate(rows):
                if 1 < np.count_nonzero(row) < self.members:
                    paid.add(row.tobytes())
                if np.isnan(score := self._score(row)):
                    self.lacking.add(row.tobytes())
                else:
                    gains[index] = score - nobody
            return gains

        values = rival.estimate(game, self.members, effort, seed)
        return Estimate(values.tolist(), len(paid))

    def _score(self, coalition: Booleans) -> float:
        key = coalition.tobytes()
        if key not in self.known:
            self.known[key] = float(self.scores.so_far(coalition[None])[0])
        return self.known[key]
