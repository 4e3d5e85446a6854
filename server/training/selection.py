"""Clustered sampling (Fraboni et al., ICML 2021).

A scheme is a matrix with a distribution over the members for each draw. The rows' mean is the
members' weights, so averaging the drawn models evenly is unbiased. Shapes: `weights` is members,
a scheme is draws x members, and `vectors` is members x any length. See docs/method.md, "Later
rounds".
"""

from collections.abc import Iterable

import numpy as np
from scipy.cluster.hierarchy import linkage

from fedtally.common.util.arrays import Floats, unit_vectors

_ROUNDING = 1e-12


def multinomial(weights: Floats, draws: int) -> Floats:
    """Return the scheme in which every draw is from the members' weights."""
    return np.tile(weights, (draws, 1))


def clustered_by_size(weights: Floats, draws: int) -> Floats:
    """Return algorithm 1's scheme: the heaviest members fill the distributions first."""
    scheme, remainder, first_free = _give_whole_draws(weights, draws)
    _fill_distributions(scheme[first_free:], remainder, np.argsort(-remainder, kind="stable"))
    return scheme


def clustered_by_similarity(weights: Floats, draws: int, vectors: Floats) -> Floats:
    """Return algorithm 2's scheme: members whose vectors point alike share a distribution."""
    scheme, remainder, first_free = _give_whole_draws(weights, draws)
    clusters = sorted(_clusters(vectors, remainder), key=lambda cluster: -remainder[cluster].sum())
    for distribution, cluster in zip(scheme[first_free:], clusters, strict=False):
        distribution[cluster] = remainder[cluster]
    left_over = [member for cluster in clusters[draws - first_free :] for member in cluster]
    _fill_distributions(scheme[first_free:], remainder, left_over)
    return scheme


def draw(scheme: Floats, rng: np.random.Generator) -> Floats:
    """Draw a member from each distribution, and return each member's fraction of the draws.

    These are the round's weights. Weighting the drawn members again would count weights twice.
    """
    drawn = [rng.choice(len(row), p=row / row.sum()) for row in scheme]
    return np.bincount(drawn, minlength=scheme.shape[1]) / len(scheme)


def _give_whole_draws(weights: Floats, draws: int) -> tuple[Floats, Floats, int]:
    """Give a member a distribution of its own for each whole draw that its weight is worth.

    Returns that scheme, each member's remaining mass, and the index of the first empty row.
    """
    mass = weights * draws
    whole = np.floor(mass + _ROUNDING).astype(int)
    owners = np.repeat(np.arange(len(weights)), whole)
    scheme = np.zeros((draws, len(weights)))
    scheme[np.arange(len(owners)), owners] = 1
    return scheme, (mass - whole).clip(min=0), len(owners)


def _fill_distributions(distributions: Floats, mass: Floats, members: Iterable[int]) -> None:
    """Fill each distribution up to 1 in turn, with these members' mass in turn."""
    row = 0
    for member in members:
        left = mass[member]
        while left > _ROUNDING and row < len(distributions):
            added = min(left, max(0, 1 - distributions[row].sum()))
            distributions[row, member] += added
            left -= added
            if left > _ROUNDING:
                row += 1


def _clusters(vectors: Floats, mass: Floats) -> list[list[int]]:
    """Return the largest branches of Ward's tree whose mass fits in one distribution."""
    branches = {member: [member] for member in range(len(mass))}
    if len(mass) > 1:
        joins = linkage(unit_vectors(vectors), method="ward")[:, :2].astype(int)
        for number, (left, right) in enumerate(joins.tolist(), start=len(mass)):
            both_uncut = left in branches and right in branches
            if both_uncut and mass[branches[left] + branches[right]].sum() <= 1 + _ROUNDING:
                branches[number] = branches.pop(left) + branches.pop(right)
    return list(branches.values())
