"""The `space` and `space-avg` valuation methods, from section 4.2 of the SPACE paper.

Equation 9, a coalition's prototypes, is `PrototypeGame.coalition_prototypes`. Equation 10, its
score, is `PrototypeGame.confidence`. The members' own prototypes (equation 8) are made in
client/prototypes.py, and the logistic utility (equation 11) is in `shapley/values.py`. See
docs/method.md, "Scores and values".
"""

from dataclasses import dataclass
from typing import ClassVar, Final

import numpy as np

from fedtally.common.study.settings import MethodName
from fedtally.common.util.arrays import Booleans, Floats, unit_vectors
from fedtally.common.util.backend import HOST, Backend, DeviceArray
from fedtally.server.evidence.prototypes import Prototypes
from fedtally.server.evidence.schema import Evidence, EvidenceKind, with_classes
from fedtally.server.valuation.game import all_coalitions
from fedtally.server.valuation.method import MethodResult, ValuationMethod

# Where members' sums cancel, this outweighs the rounding that would make a length negative.
_RIDGE: Final = 1e-13
# A class that nobody holds has a zero prototype, and so a similarity of 0.
_MIN_SQUARED_LENGTH: Final = 1e-300


@dataclass(frozen=True)
class CoalitionPrototypes:
    """Coalitions' prototypes (equation 9), as the two products that a cosine needs of them."""

    dots: DeviceArray
    """With the unit validation prototypes: classes x validation classes x coalitions."""
    squared_lengths: DeviceArray
    """Classes x coalitions."""


class PrototypeGame:
    """SPACE's game: how surely a coalition's prototypes classify the validation set's.

    `members` are the members' prototypes, and `validation_means` (classes x features) are the
    validation set's, under the same features.
    """

    def __init__(
        self, members: Prototypes, validation_means: Floats, backend: Backend = HOST
    ) -> None:
        self.members, self.classes = members.counts.shape
        self._backend = backend
        # Classes x members x features: the sum of each member's features in each class.
        sums = (members.means.astype(np.float64) * members.counts[..., None]).transpose(1, 0, 2)
        directions = unit_vectors(validation_means.astype(np.float64))
        # Classes x validation classes x members.
        self._dots = backend.put(directions @ sums.mT)
        # Classes x members x members.
        self._grams = backend.put(sums @ sums.mT * (1 + _RIDGE * np.eye(self.members)))

    def __call__(self, coalitions: Booleans) -> Floats:
        """Return each coalition's score."""

        def score(batch: DeviceArray) -> DeviceArray:
            return self.confidence(self.coalition_prototypes(batch.T))

        values_per_row = self.classes * max(self.classes, self.members)
        return self._backend.in_batches(score, coalitions, values_per_row)

    def coalition_prototypes(self, membership: DeviceArray) -> CoalitionPrototypes:
        """Return the coalitions' prototypes, by SPACE's equation 9.

            P_S(j) = Σ_i n_ij P_i(j) / Σ_i n_ij,  over the members i of S

        Here P_i(j) is member i's prototype of class j, and n_ij its count. A cosine ignores length,
        so the division is left out. The sum's dot products and its length then follow from the
        members' own, and the prototype itself is never built.

        `membership` is members x coalitions, of zeros and ones. If it has fewer rows than there are
        members, they are the first members', and the rest are out.
        """
        xp = self._backend.xp
        count = len(membership)
        gram_products = xp.tensordot(self._grams[:, :count, :count], membership, 1)
        return CoalitionPrototypes(
            dots=xp.tensordot(self._dots[:, :, :count], membership, 1),
            squared_lengths=xp.einsum("kmc,mc->kc", gram_products, membership),
        )

    def confidence(self, prototypes: CoalitionPrototypes) -> DeviceArray:
        """Return the coalitions' scores, by SPACE's equation 10.

            V'(S) = mean over j of  exp(cos(P_V(j), P_S(j))) / Σ_k exp(cos(P_V(j), P_S(k)))

        Here P_V(j) is the validation set's prototype of class j. This overwrites `prototypes.dots`.
        """
        xp = self._backend.xp
        cosines = prototypes.dots
        cosines *= 1 / xp.sqrt(prototypes.squared_lengths + _MIN_SQUARED_LENGTH)[:, None]
        odds = xp.exp(cosines, out=cosines)
        return (xp.einsum("kkc->kc", odds) / odds.sum(0)).mean(0)

    def table(self) -> Floats:
        """Return every coalition's score, at the index of its bitmask.

        The members are split into a few low ones and the high rest. A batch is one subset of the
        high members with every subset of the low, whose products all batches share.
        """
        backend = self._backend
        coalitions_per_batch = max(1, backend.values_per_batch // self.classes**2)
        low = min(self.members, coalitions_per_batch.bit_length() - 1)
        low_subsets = backend.put(all_coalitions(low).astype(np.float64))
        high_subsets = backend.put(all_coalitions(self.members - low).astype(np.float64))
        shared = self.coalition_prototypes(low_subsets.T)

        def score(high: DeviceArray) -> DeviceArray:
            # For the low members' sum a and the high members' b, |a + b|² = |a|² + 2 a·b + |b|².
            with_high = self._grams[:, :, low:] @ high  # each member's product with b
            added = 2 * with_high[:, :low] @ low_subsets.T + (with_high[:, low:] @ high)[:, None]
            high_dots = (self._dots[:, :, low:] @ high)[:, :, None]
            joined = CoalitionPrototypes(shared.dots + high_dots, shared.squared_lengths + added)
            return self.confidence(joined)

        return backend.joined(score, high_subsets)


class SpaceMethod(ValuationMethod):
    """The method that values members by SPACE's score, under the amalgamated student's features."""

    name: ClassVar[MethodName] = "space"
    evidence: ClassVar[EvidenceKind] = "teachers"
    scores_accuracy = False
    needs_classes = True
    default_utility = "logistic"
    default_exact_up_to = 20

    def value(self, evidence: Evidence, backend: Backend = HOST) -> MethodResult:
        """Score coalitions by their prototypes. SPACE gives no uncertainty."""
        evidence = with_classes(evidence)
        game = PrototypeGame(evidence.prototypes, evidence.validation_means, backend)
        return MethodResult(game, self.values_of(game, evidence))


class SpaceAvgMethod(SpaceMethod):
    """SPACE(Avg): the same score, under the features of a model that everyone trained by FedAvg."""

    name = "space-avg"
    evidence = "fedavg"
