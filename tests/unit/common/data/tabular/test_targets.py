"""Quantities, flags and times in a table's target columns."""

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from fedtally.common.data.examples import Hints, InMemoryData
from fedtally.common.data.loading import describe_examples
from fedtally.common.data.spec import Column, DataSettings
from tests.support.clinic import check

NAN = np.nan
TABLE = {"input": "table", "shape": (1,), "columns": (Column(name="age"),)}
REGRESSION = DataSettings(task="regression", classes=(), label_column="cost", **TABLE)
MULTI_LABEL = DataSettings(task="multi-label", classes=("a", "b"), **TABLE)
SURVIVAL = DataSettings(
    task="survival", classes=(), label_column="end", time_column="days", **TABLE
)


def with_event(value):
    return SURVIVAL.model_copy(update={"positive": value})


@pytest.mark.parametrize(
    ("spec", "text", "expected"),
    [
        (REGRESSION, "age,cost\n1,1500.5\n2,(3)\n", [1500.5, -3]),
        (REGRESSION, "Cost;age\n1.500,5;1\n-3;2\n", [1500.5, -3]),
        (REGRESSION, "age;cost\n1,5;1,234\n2;7\n", [1.234, 7]),
        (REGRESSION, "age;cost\n1.5;1,234\n2;7\n", [1234, 7]),
        (MULTI_LABEL, "B,age,a\n1.0,1,No\nNA,2,TRUE\ny,3,\n", [[0, 1], [1, NAN], [NAN, 1]]),
        (MULTI_LABEL, "age,a,b\n1,,0\n2,,-\n", [[NAN, 0], [NAN, NAN]]),
        (SURVIVAL, "end;days;age\nyes;2,5;1\n0;0;2\n", [[2.5, 1], [0, 0]]),
        (
            with_event("dead"),
            "age,days,end\n1,5,Dead\n2,6,alive\n3,7,ALIVE\n",
            [[5, 1], [6, 0], [7, 0]],
        ),
        (with_event("2"), "age,days,end\n1,5,1\n2,6,2.0\n", [[5, 0], [6, 1]]),
        (with_event("0"), "age,days,end\n1,5,1\n2,6,no\n", [[5, 0], [6, 1]]),
    ],
)
def test_targets_as_people_type_them(save, spec, text, expected):
    np.testing.assert_array_equal(check(save(text), spec).passed().labels, expected)


def test_a_data_frame_with_typed_and_missing_cells():
    frame = pd.DataFrame(
        {"age": [1, 2, 3], "a": pd.array([True, None, False]), "b": [0.0, 1.0, NAN]}
    )
    labels = check(InMemoryData("site", frame), MULTI_LABEL).passed().labels
    np.testing.assert_array_equal(labels, [[1, 0], [NAN, 1], [0, NAN]])


@pytest.mark.parametrize(
    ("spec", "text", "parts"),
    [
        (REGRESSION, "age,cost\n1,5\n2,NA\n", ["'cost' has no value in row 3"]),
        (REGRESSION, "age,cost\n1,>30\n2,5\n", ["text in row 2 ('>30')", "remove the row"]),
        (REGRESSION, "age;cost\n1;1,234\n", ["could be read two ways"]),
        (MULTI_LABEL, "age,a,b\n1,1,-1\n", ["'b' takes 1 or 0", "row 2 ('-1')"]),
        (MULTI_LABEL, "age,a\n1,1\n", ["no column 'b'"]),
        (SURVIVAL, "age,days,end\n1,5,1\n2,6,2\n", ["row 3 ('2')", "data.positive"]),
        (SURVIVAL, "age,days,end\n1,5,dead\n", ["row 2 ('dead')", "data.positive"]),
        (SURVIVAL, "age,days,end\n1,5,\n", ["'end' has no value in row 2"]),
        (SURVIVAL, "age,days,end\n1,5,1\n1,-5,1\n", ["the time is negative in row 3"]),
        (with_event("2"), "age,days,end\n1,5,0\n2,6,1\n", ["it has '0' and '1'"]),
        (
            with_event("dead"),
            "age,days,end\n1,5,alive\n1,5,alive\n2,6,daed\n3,7,dead\n",
            ["See row 4 ('daed')"],
        ),
    ],
)
def test_a_fault_names_the_row_and_the_fix(save, spec, text, parts):
    [fault] = check(save(text), spec).faults
    assert [part for part in parts if part not in fault] == []


def test_a_number_is_not_offered_another_as_its_spelling(save):
    site = save("age,days\n1,64\n2,65\n")
    few = DataSettings(classes=("6", "7"), label_column="days", **TABLE)
    assert ["Did you mean" in fault for fault in check(site, few).faults] == [False, False]
    many = few.model_copy(update={"classes": tuple(map(str, range(0, 40, 2)))})
    [fault] = check(site, many).faults
    assert "don't include '64' and '65', first in row 2" in fault
    assert "--task regression" in fault


@pytest.mark.parametrize(
    ("hints", "expected"),
    [
        (Hints("days", task="regression"), [9, 3, 6]),
        (Hints(task="multi-label", label_columns=("End", "b")), [[1, NAN], [0, 1], [1, 0]]),
        (Hints("end", task="survival", time_column="days"), [[9, 1], [3, 0], [6, 1]]),
    ],
)
def test_a_label_table_keeps_each_image_with_its_targets(tmp_path, hints, expected):
    for grey, name in enumerate("abc"):
        Image.new("L", (2, 2), grey).save(tmp_path / f"{name}.png")
    (tmp_path / "labels.csv").write_text("file,days,end,b\nc,6,1,0\na,9,1,\nb,3,0,1\n")
    found, _ = describe_examples(tmp_path, hints)
    described = {"classes": found.classes, "label-column": found.label_column}
    spec = DataSettings.model_validate(
        {"task": hints.task, "input": "images", "shape": found.shape}
        | described
        | found.more_settings
    )
    examples = check(tmp_path, spec).passed()
    np.testing.assert_array_equal(examples.labels, expected)
    assert (255 * examples.inputs(np.arange(3))[:, 0, 0, 0]).round().tolist() == [0, 1, 2]
