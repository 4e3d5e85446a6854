"""Real trainings correct a forecast that is wrong on purpose, and the report says that it was."""

import numpy as np
import pytest

from fedtally.server.valuation.forecast.game import Forecast
from tests.support.consortium import TASK, Consortium, blobs

pytestmark = pytest.mark.slow

MEMBERS = 5
WHOLE_TEACHERS = {"training.teacher-epochs": 3}
CHECKED = WHOLE_TEACHERS | {"valuation.retrain": 4 * MEMBERS}
# What the forecast is told in place of the real coalitions.
DISTORTIONS = {
    "reversed": lambda coalitions: coalitions[:, ::-1],
    "constant": lambda coalitions: coalitions.any(axis=1, keepdims=True).repeat(MEMBERS, axis=1),
}


@pytest.fixture(scope="module")
def graded(tmp_path_factory):
    """Members with ever more wrong labels."""
    sites = {f"site-{i}": blobs(150, 3 + i, wrong=0.15 * i) for i in range(MEMBERS)}
    return Consortium.of(
        tmp_path_factory.mktemp("graded"), TASK, blobs(600, 1), blobs(30, 2), sites
    )


@pytest.fixture(scope="module")
def exact_shares(graded):
    return graded.run(out="all", settings=WHOLE_TEACHERS | {"valuation.retrain": "all"}).shares


def misallocated(shares, exact):
    return np.sum([abs(shares[name] - exact[name]) for name in exact]) / 2


def test_the_real_forecast_holds(graded, exact_shares):
    run = graded.run(out="sound", settings=CHECKED)
    assert run.report["retraining"]["forecast_held"] is True
    assert misallocated(run.shares, exact_shares) < 0.03


@pytest.mark.parametrize("kind", DISTORTIONS)
def test_4n_trainings_recover_the_shares(graded, exact_shares, monkeypatch, kind):
    weights = Forecast._weights_by_size
    monkeypatch.setattr(
        Forecast, "_weights_by_size", lambda self, rows: weights(self, DISTORTIONS[kind](rows))
    )
    run = graded.run(out=kind, settings=CHECKED)
    retraining = run.report["retraining"]
    assert not retraining["complete"]
    assert retraining["forecast_held"] is False
    assert misallocated(retraining["round_one_shares"], exact_shares) > 0.12
    assert misallocated(run.shares, exact_shares) < 0.04
