"""How much each of a table's columns tells of the targets: docs/findings.md, "Faulty inputs"."""

from typing import Final

import numpy as np

from fedtally.common.data.examples import Examples
from fedtally.common.tasks.targets import Targets
from fedtally.common.util.arrays import Floats

_MAX_ROWS: Final = 2000
# For each row. The inputs are standardised, or 0 and 1.
_RIDGE: Final = 0.05


def column_signals(validation: Examples, targets: Targets) -> tuple[float, ...]:
    """Return the fraction of a linear model's signal that is lost if each column is constant.

    This is Pratt's measure, under ridge regression. It is empty unless the data is a table.
    """
    columns = validation.spec.columns
    if not columns:
        return ()
    count = min(len(validation), _MAX_ROWS)
    rows = np.arange(count) * len(validation) // count
    inputs = _centred(validation.inputs(rows))
    if validation.spec.task_type.has_classes:
        outcomes = _centred(targets[rows, None] == np.unique(targets))
    else:
        outcomes = _centred(targets[rows].reshape(count, -1))
        outcomes /= outcomes.std(axis=0).clip(min=1e-12)
    left, sizes, right = np.linalg.svd(inputs, full_matrices=False)
    weights = right.T * (sizes / (sizes**2 + _RIDGE * count)) @ (left.T @ outcomes)
    by_input = (weights * (inputs.T @ outcomes)).sum(axis=1)
    starts = np.cumsum([0, *(column.width for column in columns)])[:-1]
    by_column = np.add.reduceat(by_input, starts).clip(min=0)
    return tuple((by_column / (by_column.sum() or 1)).round(3).tolist())


def _centred(values: Floats) -> Floats:
    """Subtract each column's mean. An unknown value, which is NaN, becomes 0."""
    known = np.ma.masked_invalid(values.astype(np.float64))
    centred: Floats = (known - known.mean(axis=0)).filled(0)
    return centred
