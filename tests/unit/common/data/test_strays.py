"""Telling strays from the tails of sound columns."""

import numpy as np
import pytest

from fedtally.common.data.strays import find_strays, find_two_scales

SOUND = {
    "normal": lambda rng, n: rng.normal(120, 15, n).round(),
    "uniform": lambda rng, n: rng.integers(0, 100, n),
    "skewed": lambda rng, n: rng.lognormal(1, 1, n).round(1),
    "counts": lambda rng, n: rng.poisson(0.7, n),
    "signed": lambda rng, n: rng.normal(3, 2, n).round(),
    "often zero": lambda rng, n: (rng.random(n) < 0.3) * rng.exponential(50, n).round(),
    "saturating": lambda rng, n: 100 - rng.poisson(2, n),
    "rare flag": lambda rng, n: rng.random(n) < 0.03,
}


@pytest.mark.parametrize("kind", SOUND)
def test_sound_columns_rarely_have_strays_or_two_scales(kind):
    rng = np.random.default_rng(0)
    columns = [SOUND[kind](rng, rows).astype(float) for rows in (15, 40, 200, 1000) * 25]
    flagged = [
        find_strays(column).any() or find_two_scales(column) is not None for column in columns
    ]
    assert np.mean(flagged) <= 0.03


@pytest.mark.parametrize("kind", SOUND)
@pytest.mark.parametrize("code", [-999, 9999])
def test_a_code_is_found_in_any_column_whatever_its_order_and_blanks(kind, code):
    rng = np.random.default_rng(1)
    column = SOUND[kind](rng, 300).astype(float)
    column[rng.random(300) < 0.1] = np.nan
    is_code = rng.random(300) < 0.04
    assert find_strays(np.where(is_code, code, column)).tolist() == is_code.tolist()


def test_slips_of_many_sizes_are_all_found():
    column = np.r_[np.random.default_rng(0).normal(37, 0.5, 200), 3.7, 370, 372, 385, 3700, 98.6]
    assert np.flatnonzero(find_strays(column)).tolist() == list(range(200, 206))
