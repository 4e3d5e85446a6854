"""SPACE's game: equations 9 and 10."""

from typing import ClassVar

import numpy as np

from fedtally.common.study.settings import MethodName
from fedtally.common.util.arrays import Booleans, Floats, unit_vectors
from fedtally.common.util.backend import HOST, Backend, DeviceArray
from fedtally.server.evidence.prototypes import Prototypes
from fedtally.server.evidence.schema import Evidence
from fedtally.server.valuation.game import all_coalitions
from fedtally.server.valuation.method import EvidenceKind, MethodResult, ValuationMethod

# Where members' sums cancel, this outweighs the rounding that would make a length negative.
_RIDGE = 1e-13
# A class that nobody holds has a zero prototype, and so a similarity of 0.
_LEAST_SQUARED_LENGTH = 1e-300


class PrototypeGame:
    """Equation 10: how surely a coalition's prototypes classify the validation set's.

    A cosine ignores length, so a coalition's prototype can stand as the sum of its members' class
    sums. Its dot products and its length then follow from the members' own, and it is never built.
    """

    def __init__(
        self, members: Prototypes, validation_means: Floats, backend: Backend = HOST
    ) -> None:
        self.members, self.classes = members.counts.shape
        self._backend = backend
        sums = (members.means.astype(np.float64) * members.counts[..., None]).transpose(1, 0, 2)
        directions = unit_vectors(validation_means.astype(np.float64))
        # Coalition's class x validation class x member, and class x member x member.
        self._dots = backend.put(directions @ sums.mT)
        self._grams = backend.put(sums @ sums.mT * (1 + _RIDGE * np.eye(self.members)))

    def __call__(self, coalitions: Booleans) -> Floats:
        def score(batch: DeviceArray) -> DeviceArray:
            return self._score(*self._products(batch.T))

        values_a_row = self.classes * max(self.classes, self.members)
        return self._backend.in_batches(score, coalitions, values_a_row)

    def table(self) -> Floats:
        """The products of all sets of the first few members are shared by every batch."""
        backend = self._backend
        few = min(self.members, max(1, backend.values_a_batch // self.classes**2).bit_length() - 1)
        firsts, lasts = (backend.put(1.0 * all_coalitions(n)) for n in (few, self.members - few))
        dots, squared_lengths = self._products(firsts.T)

        def score(last: DeviceArray) -> DeviceArray:
            across = self._grams[:, :, few:] @ last
            added = 2 * across[:, :few] @ firsts.T + (across[:, few:] @ last)[:, None]
            own = (self._dots[:, :, few:] @ last)[:, :, None]
            return self._score(dots + own, squared_lengths + added)

        return backend.joined(score, lasts)

    def _products(self, inside: DeviceArray) -> tuple[DeviceArray, DeviceArray]:
        """`inside` is the first members x coalitions. All work is vectorised along coalitions."""
        xp, count = self._backend.xp, len(inside)
        partial = xp.tensordot(self._grams[:, :count, :count], inside, 1)
        dots = xp.tensordot(self._dots[:, :, :count], inside, 1)
        return dots, xp.einsum("kmc,mc->kc", partial, inside)

    def _score(self, dots: DeviceArray, squared_lengths: DeviceArray) -> DeviceArray:
        """Overwrites `dots`."""
        xp = self._backend.xp
        dots *= 1 / xp.sqrt(squared_lengths + _LEAST_SQUARED_LENGTH)[:, None]
        odds = xp.exp(dots, out=dots)
        return (xp.einsum("kkc->kc", odds) / odds.sum(0)).mean(0)


class SpaceMethod(ValuationMethod):
    """Values members by SPACE's score, under the features of the amalgamated student."""

    name: ClassVar[MethodName] = "space"
    evidence: ClassVar[EvidenceKind] = "teachers"
    scores_accuracy = False
    default_utility = "logistic"
    default_exact_up_to = 20

    def value(self, evidence: Evidence, backend: Backend = HOST) -> MethodResult:
        """Score coalitions by their prototypes. SPACE gives no uncertainty."""
        game = PrototypeGame(evidence.prototypes, evidence.validation_means, backend)
        return MethodResult(
            game, self.shapley_values(game, game.members, evidence.metadata.settings)
        )


class SpaceAvgMethod(SpaceMethod):
    """SPACE(Avg): the same score, under the features of a model that everyone trained by FedAvg."""

    name = "space-avg"
    evidence = "fedavg"
