"""Numbers in every notation."""

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedtally.common.data.examples import InMemoryData
from fedtally.common.data.spec import Column
from tests.support.clinic import (
    HEADER,
    SPEC,
    as_text,
    changed,
    check,
    contents,
)
from tests.unit.common.data.tabular.samples import workbook


def test_true_and_false_are_1_and_0_in_any_file(save, tmp_path):
    spec = SPEC.model_copy(update={"columns": (Column(name="x", fill=0.5),), "shape": (1,)})
    rows = [["x", "Diagnosis"], [True, "NA"], [False, "NA"], [None, "NA"]]
    pd.DataFrame(rows[1:], columns=rows[0]).to_parquet(parquet := tmp_path / "site.parquet")
    text = save("x,Diagnosis\nTRUE,NA\nfalse,NA\n,NA\n")
    for path in (parquet, text, workbook(tmp_path / "site.xlsx", Data=rows)):
        assert contents(path, spec)[0].tolist() == [[1], [0], [0.5]]


@pytest.mark.parametrize(
    ("delimiter", "cell", "mark", "dose"),
    [(";", "1.500", ",", 1500), (";", "1,500", ",", 1.5), (",", "1,500", ".", 1500)],
)
def test_a_number_that_could_be_read_two_ways(save, tmp_path, delimiter, cell, mark, dose):
    [fault] = check(save(as_text([HEADER, ["40", cell, "Pipe", "1"]], delimiter))).faults
    assert "'Dose (µg)' could be read two ways" in fault
    assert f"row 2 ('{cell}')" in fault
    save(f'decimal = "{mark}"', "site.toml")
    assert contents(tmp_path)[0][0, 1] == pytest.approx((dose - 1000) / 500)


@pytest.mark.parametrize(
    ("delimiter", "age", "dose"), [(",", "40", 1.5), (";", "40.5", 1.5), (";", "40,5", 1500)]
)
def test_the_rest_of_the_table_settles_such_a_number(save, delimiter, age, dose):
    inputs, _ = contents(save(as_text([HEADER, [age, "1.500", "Pipe", "1"]], delimiter)))
    assert inputs[0, 1] == pytest.approx((dose - 1000) / 500)


@given(
    st.lists(st.integers(-(10**9), 10**9), max_size=8), st.sampled_from([".,", ",.", ", ", ".'"])
)
def test_any_number_reads_back_in_any_notation(cents, notation):
    numbers = [0.25, *(amount / 100 for amount in cents)]
    written = [f"{n:,.2f}".translate(str.maketrans(".,", notation)) for n in numbers]
    spec = SPEC.model_copy(update={"columns": (Column(name="x", deviation=1e6),), "shape": (1,)})
    inputs, _ = contents(InMemoryData("frame", pd.DataFrame({"x": written, "Diagnosis": 1})), spec)
    assert inputs[:, 0] * 1e6 == pytest.approx(numbers, rel=1e-6)


def test_negative_numbers_as_accounts_have_them(save):
    doses = ["(1,500.5)", "250-", "-"]
    inputs, _ = contents(save(as_text([HEADER, *(["40", dose, "Pipe", "1"] for dose in doses)])))
    assert inputs[:, 1] * 500 + 1000 == pytest.approx([-1500.5, -250, 0], abs=1e-3)
    assert "has text in row 2 ('(-5)')" in check(save(as_text(changed((1, 0, "(-5)"))))).faults[0]
