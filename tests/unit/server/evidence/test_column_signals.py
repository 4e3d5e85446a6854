import numpy as np
import pytest

from fedtally.common.data.examples import Examples
from fedtally.common.data.spec import Column, DataSettings
from fedtally.server.evidence.column_signals import column_signals

COLUMNS = (Column(name="strong"), Column(name="ward", categories=("a", "b")), Column(name="noise"))


@pytest.mark.parametrize("task", ["regression", "classification", "multi-label"])
def test_independent_columns_get_their_fractions_of_the_explained_variance(task):
    rng = np.random.default_rng(0)
    strong, noise, luck = rng.normal(size=(3, 3000))
    is_b = rng.random(3000) < 0.5
    score = 2 * strong + 2 * is_b + luck  # variances of 4 and 1
    classes, targets = {
        "regression": ((), score),
        "classification": (("no", "yes"), (score > 1).astype(int)),
        "multi-label": (("high",), np.where(rng.random(3000) < 0.1, np.nan, score > 1)[:, None]),
    }[task]
    named = {} if task == "multi-label" else {"label_column": "y"}
    spec = DataSettings(
        task=task, classes=classes, input="table", shape=(4,), columns=COLUMNS, **named
    )
    inputs = np.c_[strong, ~is_b, is_b, noise]
    validation = Examples("validation", spec, targets, inputs.__getitem__)
    assert column_signals(validation, targets) == pytest.approx([0.8, 0.2, 0], abs=0.04)
