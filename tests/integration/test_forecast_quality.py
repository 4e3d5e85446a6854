"""The latest forecast, held against retraining every coalition of seven small federations.

The bounds lie just outside what the forecast achieves, so a change that makes it worse fails here.
A change that makes it better should tighten them. tests/support/stored/README.md has the data.
"""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import pytest

from fedtally.common.study.versions import LATEST_VERSIONS
from fedtally.server.valuation.forecast.versions import FORECAST_VERSIONS
from fedtally.server.valuation.game import all_coalitions
from fedtally.server.valuation.shapley.exact import shapley_from_table, shares_from_values
from fedtally.server.valuation.valuations import Valuations
from tests.support.consortium import read_csv
from tests.support.stored import TRUTH_DIR, load_evidence
from tests.support.stored.retrained import FEDERATIONS


@dataclass(frozen=True)
class Quality:
    """How near a forecast comes to retraining, as `bench methods` measures it."""

    misallocated: float
    """The fraction of a pool that goes to the wrong members."""
    forecast_error: float
    """The mean absolute error of the coalitions' scores."""
    covered: int
    """The members whose true share lies in their interval."""
    width: float
    """The sum of the intervals' widths, without which coverage could be had for nothing."""


# Coverage is a least value, and the others are greatest values.
BOUNDS = {
    "digits-mislabelled": Quality(misallocated=0.130, forecast_error=0.084, covered=2, width=0.42),
    "digits-missing-classes": Quality(
        misallocated=0.060, forecast_error=0.082, covered=5, width=0.57
    ),
    "cancer-mixed": Quality(misallocated=0.039, forecast_error=0.034, covered=4, width=0.61),
    "synthetic-uneven": Quality(misallocated=0.041, forecast_error=0.027, covered=5, width=0.39),
    "synthetic-mixed": Quality(misallocated=0.043, forecast_error=0.023, covered=6, width=0.46),
    "rare-outcome-auroc": Quality(misallocated=0.039, forecast_error=0.033, covered=5, width=0.56),
    "diabetes-r2": Quality(misallocated=0.172, forecast_error=0.085, covered=4, width=1.48),
}


def stored_evidence(federation):
    return load_evidence(TRUTH_DIR / federation)


@cache
def retrained_scores(federation):
    """Return each coalition's score, in the order of `all_coalitions`."""
    rows = read_csv(TRUTH_DIR / federation / "retrained.csv")
    scores = {row["members"]: float(row.get("score", row["accuracy"])) for row in rows}
    coalitions = all_coalitions(len(stored_evidence(federation).examples))
    return np.array([scores["".join(np.where(row, "y", "n"))] for row in coalitions])


def true_shares(federation):
    return shares_from_values(shapley_from_table(retrained_scores(federation)))


def misallocated(shares, federation):
    return np.abs(shares - true_shares(federation)).sum() / 2


def forecast_quality(federation):
    valuations = Valuations.of(stored_evidence(federation))
    shares = true_shares(federation)
    forecast = valuations.paid.scores(all_coalitions(len(shares)))
    errors = np.abs(forecast - retrained_scores(federation))
    low, high = valuations.intervals().T
    return Quality(
        misallocated=misallocated(valuations.paid.valuation.shares, federation),
        forecast_error=errors[1:].mean(),  # the first coalition is empty
        covered=np.count_nonzero((low <= shares) & (shares <= high)),
        width=(high - low).sum(),
    )


def broken_bounds(quality, bounds):
    holds = {
        "misallocated": quality.misallocated <= bounds.misallocated,
        "forecast_error": quality.forecast_error <= bounds.forecast_error,
        "covered": quality.covered >= bounds.covered,
        "width": quality.width <= bounds.width,
    }
    return [name for name, held in holds.items() if not held]


@pytest.mark.parametrize("federation", FEDERATIONS)
def test_the_forecast_stays_within_its_bounds(federation):
    quality = forecast_quality(federation)
    assert not broken_bounds(quality, BOUNDS[federation]), quality


@pytest.mark.parametrize("federation", FEDERATIONS)
def test_the_forecast_misallocates_less_than_an_even_split_or_paying_by_size(federation):
    examples = stored_evidence(federation).examples
    by_forecast = forecast_quality(federation).misallocated
    assert by_forecast < misallocated(np.full(len(examples), 1 / len(examples)), federation)
    assert by_forecast < misallocated(examples / examples.sum(), federation)


@pytest.mark.parametrize(
    ("section", "constant", "factor", "broken"),
    [
        ("surrogate", "speedup", 0.01, {"misallocated", "forecast_error"}),
        ("intervals", "reach", 0.5, {"covered"}),
        ("intervals", "reach", 1.2, {"width"}),
    ],
)
def test_a_worse_next_version_breaks_a_bound(monkeypatch, section, constant, factor, broken):
    version = LATEST_VERSIONS["forecast"]
    latest = FORECAST_VERSIONS[version]
    constants = getattr(latest, section)
    worse = replace(constants, **{constant: factor * getattr(constants, constant)})
    monkeypatch.setitem(FORECAST_VERSIONS, version + 1, replace(latest, **{section: worse}))
    monkeypatch.setitem(LATEST_VERSIONS, "forecast", version + 1)
    quality = forecast_quality("synthetic-mixed")
    assert broken <= set(broken_bounds(quality, BOUNDS["synthetic-mixed"]))
