"""The faults and notes of a table as a whole."""

import numpy as np
import pytest

from fedtally.common.data.spec import DataSettings
from tests.support.clinic import (
    HEADER,
    ROWS,
    SPEC,
    as_text,
    assert_is_the_clean_table,
    changed,
    check,
)
from tests.unit.common.data.tabular.samples import CLEAN, COMMAS


@pytest.mark.parametrize(
    ("text", "parts"),
    [
        (as_text(changed((1, 3, "melanomma"))), ["'melanomma', in row 2", "mean 'Melanoma'?"]),
        (as_text(changed((3, 3, ""))), ["the label is blank in row 4"]),
        (as_text(changed((0, 0, "Aeg"))), ["no column 'Age'. Did you mean 'Aeg'?"]),
        (as_text(row[:3] for row in (HEADER, *ROWS)), ["no column 'Diagnosis'"]),
        (as_text(changed((1, 0, "<40"), (5, 0, "inf"))), ["'Age'", "rows 2 ('<40') and 6 ('inf')"]),
        (as_text(changed((1, 0, "10²"))), ["has text in row 2 ('10²')"]),
        (as_text(changed((1, 0, "1.2.3"))), ["has text in row 2 ('1.2.3')"]),
        (as_text(ROWS), ["no header row", "data.header"]),
        (as_text([[*HEADER, "age"], *([*r, "1"] for r in ROWS)]), ["2 columns are named 'Age'"]),
        (CLEAN + "62,5,100,Pipe,1\n", ["more cells than the 4 columns in row 7"]),
        (CLEAN + '40,1,"Pipe,1\n40,1,Pipe,1\n', ["can't split row 7", "quotes"]),
        (as_text([HEADER]), ["no examples"]),
        ("", ["no examples"]),
    ],
)
def test_a_fault_names_the_file_the_row_and_the_cause(save, text, parts):
    faults = check(path := save(text)).faults
    [fault] = faults
    assert fault.startswith(f"{path}: ")
    assert [part for part in parts if part not in fault] == []


def test_a_footer_is_a_row_like_any_other_and_is_not_dropped(save):
    text, blank = check(save("Title\n\n" + CLEAN + "Total\n")).faults
    assert "has text in row 9 ('Total')" in text
    assert "the label is blank in row 9" in blank


def test_a_table_without_a_header_is_read_if_the_study_lists_its_columns(save):
    spec = SPEC.model_copy(update={"header": tuple(HEADER)})
    assert_is_the_clean_table(save(as_text(ROWS)), spec)
    assert_is_the_clean_table(save("A title\n" + as_text(COMMAS[1:], ";")), spec)
    assert_is_the_clean_table(save(as_text(row[::-1] for row in (HEADER, *ROWS))), spec)
    for rows in ([row[1:] for row in ROWS], [["7", *row] for row in ROWS]):
        assert "the 4 columns" in check(save(as_text(rows)), spec).faults[0]


@pytest.mark.parametrize("name", ["site.xlsx", "site.parquet"])
def test_a_damaged_file(save, name):
    assert "can't read it as" in check(save(CLEAN, name)).faults[0]


def test_what_is_read_unexpectedly_is_noted(save):
    rows = changed((1, 2, "Pype"), (4, 0, "999"))
    data_check = check(save("Title\n" + as_text([*row, "note"] for row in rows)))
    notes = "\n".join(data_check.notes)
    assert "a title in row 1 is skipped" in notes
    assert "doesn't use 'note'" in notes
    assert "counts as missing, in row 3 ('Pype'). Did you mean 'Pipe'?" in notes
    assert "'Age' is over 20 deviations from the study's mean in row 6" in notes
    inputs = data_check.passed().inputs(np.arange(5))
    assert (inputs[0, 2:].tolist(), inputs[3, 0]) == ([0, 0], 20)


def test_the_forms_of_tables_and_arrays_do_not_mix(save, tmp_path):
    np.savez(tmp_path / "site.npz", features=np.zeros((2, 4)), labels=[1, 1])
    assert "the study takes a table" in check(tmp_path / "site.npz").faults[0]
    features = DataSettings(classes=SPEC.classes, input="features", shape=(4,))
    assert "this is a table, and the study takes features" in check(save(CLEAN), features).faults[0]
    save(CLEAN, "more.csv")
    assert "a site is one table" in check(tmp_path).faults[0]
