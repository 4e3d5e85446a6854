"""The coarse summary of a table's columns that leaves a site."""

import numpy as np
import pytest
from scipy.stats.mstats import winsorize

from fedtally.client.column_shifts import column_shifts
from fedtally.common.data.examples import Examples
from fedtally.common.data.spec import Column, DataSettings

WARD = Column(name="ward", categories=("a", "b", "c"), frequencies=(0.5, 0.3, 0.2))


def shifts_of(numbers, wards, ward=WARD, min_class_size=5):
    """Return the shifts of a table of wards, of which -1 is missing, and standardised numbers."""
    columns = (ward, Column(name="dose"))
    spec = DataSettings(
        classes=("0", "1"), input="table", shape=(4,), label_column="y", columns=columns
    )
    inputs = np.c_[np.equal.outer(wards, range(3)), numbers].astype(np.float32)
    examples = Examples("site", spec, np.zeros(len(inputs), int), inputs.__getitem__)
    return column_shifts(examples, min_class_size)


@pytest.mark.parametrize("rows", [20, 333, 1500])
def test_a_number_is_sent_as_its_winsorised_mean_in_quarters(rows):
    rng = np.random.default_rng(rows)
    for _ in range(10):
        numbers = rng.normal() + rng.standard_t(2, rows)
        mean = winsorize(numbers, limits=4.5 / rows, inclusive=(True, True)).mean()
        assert shifts_of(numbers, np.zeros(rows))[1].steps == round(4 * mean)


def test_a_category_is_sent_as_the_tenths_by_which_it_differs_among_known_values():
    wards = np.repeat([0, 1, 2, -1], [30, 10, 60, 200])
    assert shifts_of(np.zeros(300), wards)[0] == (4, 2)


@pytest.mark.parametrize("flag", [-9, 9])
def test_fewer_rows_than_the_minimum_leave_no_trace(flag):
    def sent(few):
        return shifts_of(np.repeat([0.1, flag], [24, few]), np.repeat([0, 2], [24, few]))

    assert len({sent(few) for few in range(5)}) == 1
    assert all(a != b for a, b in zip(sent(5), sent(0), strict=True))


@pytest.mark.parametrize(("rows", "min_class_size"), [(19, 5), (59, 30)])
def test_a_small_site_sends_zeros(rows, min_class_size):
    assert shifts_of(np.ones(rows), np.ones(rows), WARD, min_class_size) == ((0, 0), (0, 0))


def test_categories_that_were_edited_by_hand_are_not_compared():
    ward = Column(name="ward", categories=("a", "b", "c"), frequencies=(0.5, 0.5))
    assert shifts_of(np.ones(40), np.ones(40), ward) == ((0, 0), (4, 0))
