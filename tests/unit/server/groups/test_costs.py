import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedtally.server.groups.costs import cost_fractions, tolerance_for_costs
from fedtally.server.valuation.shapley.stratified import stratified_shapley


def test_cost_fractions_by_hand():
    assert cost_fractions(np.array([50, 30, 20])) == pytest.approx([0.25, 0.35, 0.4])
    assert cost_fractions(np.array([1, -3.0])) == pytest.approx([0, 1])
    assert cost_fractions(np.array([0, -3.0])) == pytest.approx([0.5, 0.5])
    assert cost_fractions(np.array([7])) == pytest.approx([1])


@given(st.lists(st.floats(-10, 1e6), min_size=1, max_size=20), st.floats(0, 1e6))
def test_contributing_more_never_costs_more(contributions, more):
    fractions = cost_fractions(np.array(contributions))
    assert fractions.sum() == pytest.approx(1)
    assert (np.diff(fractions[np.argsort(contributions)]) <= 1e-12).all()
    raised = cost_fractions(np.array([contributions[0] + more, *contributions[1:]]))
    assert 0 <= raised[0] <= fractions[0] + 1e-12


def test_a_large_groups_costs_are_precise_from_a_smaller_sample():
    members = 61
    sizes = np.random.default_rng(0).uniform(0.1, 2, members)
    # In the square of a sum, each member's value is its own part times the whole.
    true = cost_fractions(sizes * sizes.sum())

    def sampled(tolerance):
        rng = np.random.default_rng(0)
        return stratified_shapley(
            lambda inside: (inside @ sizes) ** 2, members, rng, tolerance=tolerance, budget=10**6
        )

    rough = sampled(tolerance_for_costs(0.001, members))
    assert rough.sampled < sampled(0.001).sampled / 4
    errors = cost_fractions(rough.values) / true - 1
    assert np.sqrt(np.mean(errors**2)) < 0.001 / 20
    assert tolerance_for_costs(0.001, 21) == 0.001
