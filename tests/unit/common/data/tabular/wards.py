"""Tables of patients for the tests of codes and units, and a study that is drafted from one."""

import numpy as np
import pandas as pd

from fedtally.common.data.examples import ColumnAnomaly, InMemoryData
from fedtally.common.data.loading import check_examples
from fedtally.common.data.spec import DataSettings
from fedtally.common.study.drafting import draft_study
from fedtally.common.study.options import hints_of


def patients(rows=200, seed=0, **columns):
    """Return a sound table. A column that is given replaces its own, or is a function of it."""
    rng = np.random.default_rng(seed)
    weight = rng.normal(78, 12, rows).round(1)
    frame = pd.DataFrame(
        {
            "age": rng.integers(25, 86, rows),
            "weight": weight,
            "lactate": rng.lognormal(0.6, 0.7, rows).round(2),
            "visits": rng.poisson(1.2, rows),
            "sex": rng.choice(["F", "M"], rows),
            "outcome": np.where(weight + rng.normal(0, 5, rows) > 78, "ill", "well"),
        }
    )
    for name, values in columns.items():
        frame[name] = values(frame[name]) if callable(values) else values
    return frame


def every(step, value):
    """Return a function that puts the value in every `step`th row of a column."""
    return lambda column: column.astype(object).mask(column.index % step == 0, value)


def written(pattern):
    """Return a function that writes each of a column's numbers by the pattern."""
    return lambda column: column.map(pattern.format)


def as_data(table):
    return InMemoryData("table", table) if isinstance(table, pd.DataFrame) else table


def study_of(table, missing=(), task=None, label="outcome", **settings):
    """Return the data settings that `init` would write, and its notes."""
    hints = hints_of(
        task=task,
        label_columns=[label],
        time_column="",
        text_column="",
        kinds={},
        settings={f"data.{key}": value for key, value in settings.items()},
        missing=missing,
    )
    draft = draft_study(as_data(table), None, hints, None)
    return DataSettings.model_validate(draft.data), draft.notes


def column_of(spec, name):
    return next(column for column in spec.columns if column.name == name)


def check(table, spec):
    return check_examples(as_data(table), spec, "train")


def inputs(table, spec):
    examples = check(table, spec).passed()
    return examples.inputs(np.arange(len(examples)))


def anomalies(found):
    """Return the anomalies that a check found, by column."""
    pairs = zip(found.examples.spec.columns, found.examples.anomalies, strict=True)
    return {column.name: anomaly for column, anomaly in pairs if anomaly != ColumnAnomaly.NONE}


STUDY, _ = study_of(patients())
