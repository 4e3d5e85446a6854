from dataclasses import replace
from types import SimpleNamespace

import numpy as np

from fedtally.server.valuation.valuations import Valuations
from tests.support.stored import EVIDENCE_DIR, load_evidence


def evidence_for(method):
    return load_evidence(EVIDENCE_DIR / "too-few-to-check-labels", {"valuation.method": method})


def test_the_studys_method_is_not_run_again_to_be_shown_beside_itself():
    by_forecast = Valuations.of(evidence_for("forecast"))
    assert by_forecast.forecast is by_forecast.paid
    by_space = Valuations.of(evidence_for("space"))
    assert by_space.space is by_space.paid


def test_without_teachers_there_is_no_forecast_and_no_interval():
    valuations = Valuations.of(replace(evidence_for("space-avg"), predictions=None))
    assert valuations.space is valuations.paid
    assert valuations.forecast is None
    assert valuations.uncertainty is None
    assert valuations.intervals() is None


def test_a_method_without_intervals_borrows_the_forecasts():
    valuations = Valuations.of(evidence_for("space"))
    assert valuations.paid.uncertainty is None
    assert valuations.uncertainty is valuations.forecast.uncertainty


def test_a_methods_own_intervals_come_first_and_are_stretched_to_hold_its_shares():
    valuations = Valuations.of(evidence_for("space"))
    shares = valuations.paid.valuation.shares
    too_high = SimpleNamespace(intervals=lambda: np.column_stack([shares + 0.1, shares + 0.2]))
    valuations = replace(valuations, paid=replace(valuations.paid, uncertainty=too_high))
    np.testing.assert_equal(valuations.intervals(), np.column_stack([shares, shares + 0.2]))
