"""SPACE's game: equations 9 and 10."""

import numpy as np

from fedtally.common.arrays import Booleans, Floats, unit_vectors
from fedtally.common.prototypes import Prototypes

_VALUES_A_BATCH = 2**20


class PrototypeGame:
    """Equation 10: how surely a coalition's prototypes classify the validation set's.

    A cosine ignores length, so a coalition's prototype can stand as the sum of its members' class
    sums. Its dot products and its length then follow from the members' own, and it is never built.
    """

    def __init__(self, members: Prototypes, validation_means: Floats) -> None:
        self.members, self.classes = members.counts.shape
        sums = members.means.astype(np.float64) * members.counts[..., None]
        directions = unit_vectors(validation_means.astype(np.float64))
        by_class = sums.transpose(1, 0, 2)
        # Member x (coalition's class x validation class), and member x (class x member).
        self._dots = (sums @ directions.T).reshape(self.members, -1)
        self._grams = np.concatenate(by_class @ by_class.transpose(0, 2, 1), axis=1)

    def __call__(self, coalitions: Booleans) -> Floats:
        rows = max(1, _VALUES_A_BATCH // (self.classes * max(self.classes, self.members)))
        batches = np.split(coalitions, range(rows, len(coalitions), rows))
        return np.concatenate([self._score(batch.astype(np.float64)) for batch in batches])

    def _score(self, inside: Floats) -> Floats:
        partial = (inside @ self._grams).reshape(len(inside), self.classes, self.members)
        squared_lengths = partial @ inside[:, :, None]
        # A class that nobody holds has a zero prototype, and so a similarity of 0.
        lengths = np.sqrt(np.where(squared_lengths > 0, squared_lengths, np.inf))
        dots = (inside @ self._dots).reshape(len(inside), self.classes, self.classes)
        odds = np.exp((dots / lengths).clip(-1, 1))
        scores: Floats = (odds.diagonal(axis1=1, axis2=2) / odds.sum(axis=1)).mean(axis=1)
        return scores
