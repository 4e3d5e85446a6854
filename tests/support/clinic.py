"""A small table whose right inputs are worked out by hand."""

import csv
import io

import numpy as np

from fedtally.common.data.loading import check_examples
from fedtally.common.data.spec import Column, DataSettings

SPEC = DataSettings(
    classes=("1", "Melanoma", "NA", "None", "Zürich"),
    input="table",
    shape=(4,),
    label_column="Diagnosis",
    columns=(
        Column(name="Age", mean=50, deviation=10, fill=55),
        Column(name="Dose (µg)", mean=1000, deviation=500, fill=0),
        Column(name="Smoker", categories=("None", "Pipe")),
    ),
)
HEADER = ["Age", "Dose (µg)", "Smoker", "Diagnosis"]
ROWS = [
    ["40", "1500.5", "None", "Melanoma"],
    ["", "1000", "Pipe", "1"],
    ["62.5", "", "", "NA"],
    ["50", "0.25", "Pipe", "None"],
    ["45", "2000", "None", "Zürich"],
]
INPUTS = np.array(
    [[-1, 1.001, 1, 0], [0.5, 0, 0, 1], [1.25, -2, 0, 0], [0, -1.9995, 0, 1], [-0.5, 2, 1, 0]]
)
LABELS = [1, 0, 2, 3, 4]


def as_text(rows, delimiter=",", **options):
    """Return rows as CSV text."""
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, **{"lineterminator": "\n"} | options).writerows(rows)
    return text.getvalue()


def changed(*cells):
    """Return the table with each (row, column, text) put in. Row 0 is the header."""
    rows = [list(row) for row in (HEADER, *ROWS)]
    for row, column, text in cells:
        rows[row][column] = text
    return rows


def check(data, spec=SPEC):
    """Check data as a site's, and return the result."""
    return check_examples(data, spec, "train")


def contents(data, spec=SPEC):
    """Return the inputs and labels of data that must pass its check."""
    examples = check(data, spec).passed()
    return examples.inputs(np.arange(len(examples))), examples.labels.tolist()


def assert_is_the_clean_table(data, spec=SPEC):
    """Assert that data reads as `INPUTS` and `LABELS`."""
    inputs, labels = contents(data, spec)
    assert inputs.dtype == np.float32
    np.testing.assert_allclose(inputs, INPUTS, atol=1e-6)
    assert labels == LABELS
