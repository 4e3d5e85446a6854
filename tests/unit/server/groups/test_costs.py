import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedtally.server.groups.costs import cost_fractions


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
