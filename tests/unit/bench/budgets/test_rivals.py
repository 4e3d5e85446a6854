"""What the rivals pay for, and that they get all that they pay for."""

import numpy as np
import pytest

from fedtally.bench import baselines
from fedtally.bench.budgets.comparison import available_rivals
from fedtally.bench.budgets.rivals import PAPERS_RIVALS, Attempt, estimates_of, payable
from fedtally.server.valuation.game import all_coalitions
from fedtally.server.valuation.shapley.exact import shapley_from_table

SIZES = np.array([1.0, 2, 3, 5, 8, 13])
MEMBERS = len(SIZES)


def worth(coalitions):
    return 0.5 + 0.4 * (1 - np.exp(-(coalitions @ SIZES) / 6))


class Trainings:
    """Scores that are known only once they are trained."""

    def __init__(self):
        self.done = {bytes(MEMBERS)}
        self.calls = 0

    def __call__(self, coalitions):
        self.calls += 1
        self.done |= {row.tobytes() for row in coalitions}
        return worth(coalitions)

    def so_far(self, coalitions):
        is_done = [row.tobytes() in self.done for row in coalitions]
        return np.where(is_done, worth(coalitions), np.nan)


def tmc_by_hand(permutations, seed):
    """Return TMC's values, and the coalitions of 2 to 5 members that it read."""
    read = set()

    def game(coalitions):
        read.update(tuple(row) for row in coalitions if 1 < row.sum() < MEMBERS)
        return worth(coalitions)

    rng = np.random.default_rng(seed)
    return baselines.tmc(game, MEMBERS, permutations, baselines.TMC_TOLERANCE, rng), len(read)


@pytest.mark.parametrize("seed", range(5))
def test_tmc_takes_as_many_permutations_as_its_budget_pays_for(seed):
    attempt = Attempt("tmc", 18, seed)
    [estimate] = estimates_of(PAPERS_RIVALS, [attempt], Trainings(), MEMBERS).values()
    most = max(count for count in range(1, 20) if tmc_by_hand(count, seed)[1] <= 18)
    values, trainings = tmc_by_hand(most, seed)
    assert estimate.values == pytest.approx(values)
    assert estimate.trainings == trainings


def test_all_that_the_draws_read_is_trained_at_once():
    trainings = Trainings()
    attempts = [Attempt("group-testing", 12, seed) for seed in range(5)]
    estimates = estimates_of(PAPERS_RIVALS, attempts, trainings, MEMBERS)
    assert trainings.calls == 1
    assert all(10 <= each.trainings <= 12 for each in estimates.values())


@pytest.mark.slow
def test_every_rival_keeps_to_its_budget_and_gains_by_a_larger_one():
    rivals = available_rivals()
    budgets = (MEMBERS, 2 * MEMBERS, payable(MEMBERS))
    attempts = [Attempt(name, b, seed) for name in rivals for b in budgets for seed in range(3)]
    estimates = estimates_of(rivals, attempts, Trainings(), MEMBERS)
    true = shapley_from_table(worth(all_coalitions(MEMBERS)))
    errors = {}
    for attempt, estimate in estimates.items():
        assert estimate.trainings <= attempt.budget, attempt
        errors.setdefault(attempt[:2], []).append(np.abs(estimate.values - true).sum())
    for name in rivals:
        assert np.mean(errors[name, budgets[-1]]) < np.mean(errors[name, MEMBERS]), name
    for name in ("KernelSHAP", "KernelSHAP in pairs", "SVARM", "SVARM in pairs"):
        assert max(errors[f"shapiq: {name}", budgets[-1]]) < 1e-6, name
