"""A total utility that no partition can exceed, for games too large to solve."""

import ctypes
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Final

import numpy as np
from scipy import sparse
from scipy.optimize import LinearConstraint, milp

from fedtally.common.util.arrays import Booleans, Floats, Integers
from fedtally.server.groups.game import AccuracyBenefit, ExampleBenefit, GroupGame

# More of either makes the bound tighter, and slower to find.
_TANGENTS: Final = 32
_RANKS: Final = 16


def upper_bound(game: GroupGame, found: Booleans) -> float:
    """`found` is a good partition, near which the bound is made tight."""
    if isinstance(game.benefit, AccuracyBenefit):
        return _if_every_group_were_perfect(game, game.benefit, found.shape[1])
    return _if_examples_could_be_moved(game, game.benefit, found)


def _if_every_group_were_perfect(game: GroupGame, benefit: AccuracyBenefit, members: int) -> float:
    """A forecast has no shape to lean on, so this is loose."""
    sizes = np.arange(2, members + 1)
    payoffs = (game.recipients(sizes) * benefit.perfect - game.cost(sizes)) / sizes
    alone = game(np.eye(members, dtype=bool))
    return float(np.maximum(alone, payoffs.max(initial=-np.inf)).sum())


def _if_examples_could_be_moved(game: GroupGame, benefit: ExampleBenefit, found: Booleans) -> float:
    """A MILP with three unknowns for each size of group: how many, their examples, their benefit.

    Members that it leaves over are alone and gain nothing, which is the best that a group with no
    useful examples can do.
    """
    members, unit = len(benefit.useful), np.abs(benefit.useful).sum() or 1
    sizes, zeros = np.arange(1, members + 1), np.zeros(members)
    left_over = -game.cost(np.array(1))
    utility = np.r_[-game.cost(sizes) - left_over * sizes, zeros, game.recipients(sizes)]
    scale = np.abs(utility).max()
    constraints = [
        LinearConstraint(np.r_[sizes, zeros, zeros], ub=members),
        _under_the_logarithm(benefit, found @ benefit.useful, unit),
        *_no_more_than_the_largest_hold(benefit.useful / unit),
    ]
    with _muted():
        result = milp(
            -utility / scale,
            constraints=constraints,
            integrality=np.r_[sizes > 0, zeros, zeros],
            options={"mip_rel_gap": 1e-8},
        )
    return float(-result.mip_dual_bound * scale + left_over * members)


def _under_the_logarithm(benefit: ExampleBenefit, near: Floats, unit: float) -> LinearConstraint:
    """Each tangent caps the benefit of any number of groups, however they divide their examples."""
    spread = np.expm1(np.linspace(0, np.log1p(benefit.rate * unit), _TANGENTS)) / benefit.rate
    near = np.unique(near.clip(min=0))
    points = np.r_[spread, near[_evenly(len(near), _TANGENTS)]]
    slopes = benefit.scale * benefit.rate / (1 + benefit.rate * points)
    heights = benefit.of_examples(points) - slopes * points
    each = sparse.eye(len(benefit.useful))
    rows = [[-h * each, -s * unit * each, each] for h, s in zip(heights, slopes, strict=True)]
    return LinearConstraint(sparse.bmat(rows), ub=0)


def _no_more_than_the_largest_hold(useful: Floats) -> list[LinearConstraint]:
    """This holds for each group, and for all the groups from any size up."""
    members, ranked = len(useful), np.sort(useful)[::-1]
    sizes, totals, each = np.arange(1, members + 1), ranked.cumsum(), sparse.eye(members)
    singly = sparse.hstack([sparse.diags(-totals.clip(min=0)), each, 0 * each])
    least = np.unique(np.geomspace(1, members, _RANKS).round())
    larger = (sizes >= least[:, None]).astype(np.float64)
    return [LinearConstraint(singly, ub=0)] + [
        LinearConstraint(
            np.hstack([-ranked[rank] * sizes * larger, larger, 0 * larger]),
            ub=totals[rank] - ranked[rank] * sizes[rank],
        )
        for rank in _evenly(members, _RANKS)
    ]


def _evenly(count: int, most: int) -> Integers:
    return np.unique(np.linspace(0, count - 1, most).round().astype(np.int64))


@contextmanager
def _muted() -> Iterator[None]:
    """HiGHS prints a debugging line through C's stdout, whatever its options say."""
    stdout = os.dup(1)
    try:
        with Path(os.devnull).open("w") as nowhere:
            os.dup2(nowhere.fileno(), 1)
        yield
    finally:
        ctypes.CDLL(None).fflush(None)
        os.dup2(stdout, 1)
        os.close(stdout)
