"""An upper bound on any partition's total utility, for games too large to solve.

See docs/groups.md, "The optimum".
"""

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
from fedtally.server.groups.game import ExampleBenefit, GroupGame, ScoreBenefit

# More of either makes the bound tighter, and slower to find.
_TANGENTS: Final = 32
_RANKS: Final = 16


def upper_bound(game: GroupGame, found: Booleans) -> float:
    """Return a total utility that no partition exceeds.

    `found` is a good partition (groups x members), near which the bound is made tight.
    """
    if isinstance(game.benefit, ScoreBenefit):
        return _perfect_models_bound(game, game.benefit, found.shape[1])
    return _movable_examples_bound(game, game.benefit, found)


def _perfect_models_bound(game: GroupGame, benefit: ScoreBenefit, members: int) -> float:
    """Return the total if every group of two or more had a perfect model.

    A forecast has no known shape, such as concavity, so this is loose.
    """
    sizes = np.arange(2, members + 1)
    payoffs = (game.recipients(sizes) * benefit.perfect - game.cost(sizes)) / sizes
    alone = game(np.eye(members, dtype=bool))
    return float(np.maximum(alone, payoffs.max(initial=-np.inf)).sum())


def _movable_examples_bound(game: GroupGame, benefit: ExampleBenefit, found: Booleans) -> float:
    """Return the best total if examples could move between groups, by a MILP.

    Its unknowns are three blocks, each with an entry for every size of group: how many groups have
    that size, their useful examples in all, and their benefit in all. Examples are counted in
    `unit`s. Members that it leaves over are alone and gain nothing, which is the best that a group
    with no useful examples can do.
    """
    members = len(benefit.useful)
    unit = np.abs(benefit.useful).sum() or 1
    sizes = np.arange(1, members + 1)
    zeros = np.zeros(members)
    left_over_utility = -game.cost(np.array(1))
    utility = np.r_[-game.cost(sizes) - left_over_utility * sizes, zeros, game.recipients(sizes)]
    scale = np.abs(utility).max()
    constraints = [
        LinearConstraint(np.r_[sizes, zeros, zeros], ub=members),
        _benefit_constraint(benefit, found @ benefit.useful, unit),
        *_example_constraints(benefit.useful / unit),
    ]
    with _c_stdout_hidden():
        result = milp(
            -utility / scale,
            constraints=constraints,
            integrality=np.r_[np.ones(members), zeros, zeros],
            options={"mip_rel_gap": 1e-8},
        )
    return float(-result.mip_dual_bound * scale + left_over_utility * members)


def _benefit_constraint(benefit: ExampleBenefit, near: Floats, unit: float) -> LinearConstraint:
    """Keep the benefits under tangents of the logarithm, some of which touch it at `near` examples.

    Each tangent caps the benefit of any number of groups, however they divide their examples.
    """
    grid = np.expm1(np.linspace(0, np.log1p(benefit.rate * unit), _TANGENTS)) / benefit.rate
    near = np.unique(near.clip(min=0))
    points = np.r_[grid, near[_spaced_indices(len(near), _TANGENTS)]]
    slopes = benefit.scale * benefit.rate / (1 + benefit.rate * points)
    intercepts = benefit.of_examples(points) - slopes * points
    identity = sparse.eye(len(benefit.useful))
    blocks = [
        [-intercept * identity, -slope * unit * identity, identity]
        for intercept, slope in zip(intercepts, slopes, strict=True)
    ]
    return LinearConstraint(sparse.bmat(blocks), ub=0)


def _example_constraints(useful: Floats) -> list[LinearConstraint]:
    """Give groups no more examples than as many of the largest members hold.

    This holds for each group, and for all the groups from any size up, taken together.
    """
    members = len(useful)
    sizes = np.arange(1, members + 1)
    largest_first = np.sort(useful)[::-1]
    totals = largest_first.cumsum()
    identity = sparse.eye(members)
    each_group = sparse.hstack([sparse.diags(-totals.clip(min=0)), identity, 0 * identity])
    constraints = [LinearConstraint(each_group, ub=0)]

    min_sizes = np.unique(np.geomspace(1, members, _RANKS).round())
    is_counted = (sizes >= min_sizes[:, None]).astype(np.float64)
    # The running total is concave, so its tangent at any rank caps it.
    for rank in _spaced_indices(members, _RANKS):
        slope = largest_first[rank]
        coefficients = np.hstack(
            [-slope * sizes * is_counted, is_counted, np.zeros_like(is_counted)]
        )
        constraints.append(LinearConstraint(coefficients, ub=totals[rank] - slope * sizes[rank]))
    return constraints


def _spaced_indices(length: int, most: int) -> Integers:
    """Return at most `most` indices, evenly spaced over an array of this length."""
    return np.unique(np.linspace(0, length - 1, most).round().astype(np.int64))


@contextmanager
def _c_stdout_hidden() -> Iterator[None]:
    """Hide the debugging line that HiGHS prints through C's stdout, whatever its options say."""
    stdout = os.dup(1)
    try:
        with Path(os.devnull).open("w") as nowhere:
            os.dup2(nowhere.fileno(), 1)
        yield
    finally:
        ctypes.CDLL(None).fflush(None)
        os.dup2(stdout, 1)
        os.close(stdout)
