"""xlsx workbooks."""

from tests.support.clinic import (
    HEADER,
    assert_is_the_clean_table,
    check,
)
from tests.unit.common.data.tabular.samples import TYPED, workbook


def test_a_workbook_with_a_title_notes_and_numbers_stored_as_text(tmp_path):
    rows = [["Patients"], [], [None, *HEADER], *([None, *row] for row in TYPED), []]
    path = workbook(tmp_path / "site.xlsx", Notes=[["Exported", "by hand"]], Data=rows)
    assert_is_the_clean_table(path)


def test_two_sheets_that_could_be_the_data_need_a_choice(tmp_path):
    workbook(tmp_path / "site.xlsx", old=[HEADER, TYPED[0]], new=[HEADER, *TYPED])
    assert "the sheets 'old' and 'new' could each be" in check(tmp_path).faults[0]
    (tmp_path / "site.toml").write_text('sheet = "new"')
    (tmp_path / "~$site.xlsx").write_text("Excel's lock")
    assert_is_the_clean_table(tmp_path)


def test_a_formula_that_was_never_worked_out_is_noted(tmp_path):
    assert check(workbook(tmp_path / "site.xlsx", Data=[HEADER, *TYPED])).notes == []
    rows = [HEADER, *TYPED, [40, "=A7*2", "Pipe", 1]]
    [note] = check(workbook(tmp_path / "site.xlsx", Data=rows)).notes
    assert "formulas with no saved result, as in B7, count as missing" in note
