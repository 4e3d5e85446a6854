"""Clustered sampling (Fraboni et al., ICML 2021).

A scheme is a matrix with a distribution over the members for each draw. The rows' mean is the
members' weights, so averaging the drawn models evenly is unbiased.
"""

from collections.abc import Iterable

import numpy as np
from scipy.cluster.hierarchy import linkage

from fedtally.common.util.arrays import Floats, unit_vectors

_ROUNDING = 1e-12


def multinomial(weights: Floats, draws: int) -> Floats:
    return np.tile(weights, (draws, 1))


def clustered_by_size(weights: Floats, draws: int) -> Floats:
    """Algorithm 1: the heaviest members fill the distributions first."""
    scheme, rest, free = _give_whole_draws(weights, draws)
    _pour(scheme[free:], rest, np.argsort(-rest, kind="stable"))
    return scheme


def clustered_by_similarity(weights: Floats, draws: int, vectors: Floats) -> Floats:
    """Algorithm 2: members whose vectors point alike share a distribution."""
    scheme, rest, free = _give_whole_draws(weights, draws)
    clusters = sorted(_clusters(vectors, rest), key=lambda cluster: -rest[cluster].sum())
    for distribution, cluster in zip(scheme[free:], clusters, strict=False):
        distribution[cluster] = rest[cluster]
    _pour(scheme[free:], rest, (m for cluster in clusters[draws - free :] for m in cluster))
    return scheme


def draw(scheme: Floats, rng: np.random.Generator) -> Floats:
    """Each member's part of the draws. Weighting the drawn again would count weights twice."""
    drawn = [rng.choice(len(row), p=row / row.sum()) for row in scheme]
    return np.bincount(drawn, minlength=scheme.shape[1]) / len(scheme)


def _give_whole_draws(weights: Floats, draws: int) -> tuple[Floats, Floats, int]:
    """A scheme in which heavy members have rows of their own, the mass left, the first free row."""
    mass = weights * draws
    whole = np.floor(mass + _ROUNDING).astype(int)
    owners = np.repeat(np.arange(len(weights)), whole)
    scheme = np.zeros((draws, len(weights)))
    scheme[np.arange(len(owners)), owners] = 1
    return scheme, (mass - whole).clip(min=0), len(owners)


def _pour(distributions: Floats, mass: Floats, members: Iterable[int]) -> None:
    """Fill each distribution up to 1 in turn, with these members' mass in turn."""
    row = 0
    for member in members:
        left = mass[member]
        while left > _ROUNDING and row < len(distributions):
            poured = min(left, max(0, 1 - distributions[row].sum()))
            distributions[row, member] += poured
            left -= poured
            if left > _ROUNDING:
                row += 1


def _clusters(vectors: Floats, mass: Floats) -> list[list[int]]:
    """Ward's tree, cut at the largest branches that fit in one distribution."""
    branches = {member: [member] for member in range(len(mass))}
    if len(mass) > 1:
        joins = linkage(unit_vectors(vectors), method="ward")[:, :2].astype(int)
        for number, (left, right) in enumerate(joins.tolist(), start=len(mass)):
            both_whole = left in branches and right in branches
            if both_whole and mass[branches[left] + branches[right]].sum() <= 1 + _ROUNDING:
                branches[number] = branches.pop(left) + branches.pop(right)
    return list(branches.values())
