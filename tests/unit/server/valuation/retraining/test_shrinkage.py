import numpy as np
import pytest

from fedtally.server.valuation.forecast.versions import RetrainingConstants
from fedtally.server.valuation.retraining.shrinkage import shrunk
from fedtally.server.valuation.shapley.exact import Valuation


def shrink(values, errors):
    """Shrink values whose resamples have exactly these errors, and are uncorrelated."""
    members = len(values)
    moves = np.diag(errors) * np.sqrt(members)
    columns = np.array(values, float)[:, None] + np.hstack([np.zeros((members, 1)), moves, -moves])
    valuation = Valuation(columns, np.zeros(members))
    return shrunk(valuation, columns.shape[1], RetrainingConstants()).values


def test_gaps_close_by_the_fraction_of_their_spread_that_is_noise():
    # The gaps' squares sum to 20, and noise accounts for (4 - 1) x 1 of that.
    gaps = np.array([-3, -1, 1, 3])
    assert shrink(10 + gaps, np.ones(4)) == pytest.approx(10 + gaps * (1 - 3 / 20))


def test_values_without_noise_and_those_of_three_members_stay():
    assert shrink([1, 2, 3, 4], np.zeros(4)) == pytest.approx([1, 2, 3, 4])
    assert shrink([1, 2, 3], np.ones(3)) == pytest.approx([1, 2, 3])


def test_a_member_without_effect_gets_nothing_from_the_others_noise():
    assert shrink([0, 1, 8, 9, 12], [0, 4, 4, 4, 4])[0] == 0


@pytest.mark.parametrize("seed", range(10))
def test_the_sum_stays_and_no_value_moves_further_than_its_error(seed):
    rng = np.random.default_rng(seed)
    values, errors = rng.normal(1, 1, 7), rng.exponential(1, 7)
    moves = shrink(values, errors) - values
    assert moves.sum() == pytest.approx(0)
    assert (np.abs(moves) <= errors + 1e-12).all()
    assert (moves * (values - values.mean()) <= 0).all()
