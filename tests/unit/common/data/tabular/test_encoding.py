"""The anomalies of a site's columns."""

import numpy as np
import pandas as pd
import pytest

from fedtally.common.data.examples import ColumnAnomaly, InMemoryData
from fedtally.common.data.spec import Column, DataSettings
from tests.support.clinic import (
    check,
)


@pytest.mark.parametrize(
    ("values", "usual", "anomaly"),
    [
        ([0] * 30 + [None], {}, ColumnAnomaly.ZERO),
        ([7] * 30, {}, ColumnAnomaly.CONSTANT),
        ([None] * 30, {}, ColumnAnomaly.MISSING),
        (np.linspace(4, 6, 30), {}, ColumnAnomaly.LOW),
        (np.linspace(400, 600, 30), {}, ColumnAnomaly.HIGH),
        (np.linspace(100, 300, 30), {}, ColumnAnomaly.NONE),
        ([200] * 30, {"commonest": 0.95}, ColumnAnomaly.NONE),
        ([None] * 30, {"missing": 0.9}, ColumnAnomaly.NONE),
        ([0] * 3, {}, ColumnAnomaly.NONE),
    ],
)
def test_a_column_is_anomalous_only_beyond_chance(values, usual, anomaly):
    column = Column(name="x", mean=200, deviation=50, **{"commonest": 0.2, "missing": 0.1} | usual)
    spec = DataSettings(
        classes=("a", "b"), input="table", shape=(1,), label_column="y", columns=(column,)
    )
    data_check = check(InMemoryData("frame", pd.DataFrame({"x": values, "y": "a"})), spec)
    assert data_check.passed().anomalies == (anomaly,)
    assert len(data_check.notes) == bool(anomaly)
