"""Which true classes stand behind each of a member's labels."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from fedtally.common.util.arrays import Booleans, Floats, Integers, convex_mix
from fedtally.server.findings.geometry import Geometry


@dataclass(frozen=True)
class Drift:
    """How far prototypes lie from their own class towards a target: 0 at home, 1 on the target."""

    way: Floats
    """The distance covered, times the whole distance."""
    whole: Floats
    """The whole distance, squared."""
    variance: Floats
    """Of `way`, if the labels are right."""

    @property
    def parts(self) -> Floats:
        return np.divide(self.way, self.whole, out=np.zeros_like(self.way), where=self.whole > 0)

    @property
    def errors(self) -> Floats:
        unknown = np.full_like(self.way, np.inf)
        return np.divide(np.sqrt(self.variance), self.whole, out=unknown, where=self.whole > 0)

    def pooled(self, among: Booleans) -> tuple[float, float]:
        """One part for all these labels, each weighted by its precision, and its standard error."""
        weights = np.where(among, self.errors**-2.0, 0)
        if not (total := weights.sum()):
            return 0.0, np.inf
        return float(weights @ self.parts / total), float(total**-0.5)

    def overall(self, counts: Integers) -> tuple[float, float]:
        """The part of all these examples, and its standard error."""
        held = counts > 0
        if not held.any():
            return 0.0, np.inf
        weights = counts[held] / counts.sum()
        return float(weights @ self.parts[held]), float(np.linalg.norm(weights * self.errors[held]))


@dataclass(frozen=True)
class Confusion:
    counts: Integers
    mixes: Floats
    """Labels x true classes. Each held label's row sums to 1."""
    wrong: Drift
    """For each label, towards the other classes alike: an estimate of the part that is wrong."""
    rivals: list[int]
    """For each label, the other class with most weight in its mix."""
    to_rival: Drift

    @classmethod
    def of(cls, geometry: Geometry, member: int, unrest: float) -> Self:
        """`unrest` multiplies every variance, for a member that strays in other ways too."""
        counts, classes = geometry.counts[member], len(geometry.sizes)
        own, mixes = np.eye(classes), np.zeros((classes, classes))
        for label in np.flatnonzero(counts):
            mixes[label] = convex_mix(geometry.centres, geometry.means[member, label])
        rivals = np.where(own, -1, mixes).argmax(axis=1)
        wrong = _drift(geometry, member, (1 - own) / (classes - 1), unrest)
        return cls(
            counts, mixes, wrong, rivals.tolist(), _drift(geometry, member, own[rivals], unrest)
        )

    @property
    def held(self) -> Booleans:
        return self.counts > 0

    def steadied(self) -> Floats:
        """The mixes, drawn towards evenly spread errors as far as chance could explain them."""
        own = np.eye(len(self.held))
        part, error = self.wrong.pooled(self.held)
        part = min(1, max(0, part) * float(_trust(np.array(part), np.array(error))))
        even = (1 - part) * own + part * (1 - own) / (len(own) - 1)
        departures = np.abs(self.mixes - even).max(axis=1)
        trust = _trust(departures, self.to_rival.errors)
        steadied: Floats = (even + trust[:, None] * (self.mixes - even)) * self.held[:, None]
        return steadied


def _trust(sizes: Floats, errors: Floats) -> Floats:
    """0 for an effect within two standard errors of nothing, and near 1 far beyond."""
    trust: Floats = 1 - 1 / np.maximum(np.square(sizes / (2 * errors)), 1)
    return trust


def _drift(geometry: Geometry, member: int, targets: Floats, unrest: float) -> Drift:
    """`targets` gives each label's target as a mix of classes."""
    directions = targets @ geometry.centres - geometry.centres
    counts, sizes = np.maximum(geometry.counts[member], 1), geometry.sizes
    # The validation means are noisy too, which lengthens every distance from them.
    blur = geometry.spreads(np.eye(directions.shape[1])) / sizes
    way = ((geometry.means[member] - geometry.centres) * directions).sum(axis=1) - blur
    whole = np.square(directions).sum(axis=1) - blur - np.square(targets) @ blur
    along = [np.square(s @ d).sum() for s, d in zip(geometry.scatter, directions, strict=True)]
    variance = unrest * np.array(along) * (1 / counts + 1 / sizes)
    return Drift(way, whole, variance.clip(min=1e-12))
