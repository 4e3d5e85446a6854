"""A last row that sums a table up."""

import pytest

from fedtally.common.data.spec import Column, DataSettings
from tests.support.clinic import check, contents

SPEC = DataSettings(
    task="regression",
    classes=(),
    input="table",
    shape=(3,),
    label_column="cost",
    columns=(Column(name="knee", categories=("Partial", "Total")), Column(name="days")),
)
TABLE = "knee,days,cost\nPartial,2,100\nPartial,3,250\nPartial,7,400\n"


@pytest.mark.parametrize("end", ["Total,12,750\n", "TOTAL:,,750\nAverage,4,250\n"])
def test_totals_are_no_records(save, end):
    path = save(TABLE + end)
    assert contents(path, SPEC)[1] == [100, 250, 400]
    assert "totals of other rows are left out, in row" in check(path, SPEC).notes[0]


@pytest.mark.parametrize("end", ["Total,4,900\n", "Total,5,90\nTotal,17,840\n"])
def test_a_category_named_total_is_a_record(save, end):
    assert len(contents(save(TABLE + end), SPEC)[1]) == 3 + end.count("\n")
