"""Workbooks of both formats, whose layout shows something other than their cells hold."""

import openpyxl
import pytest
import xlwt
from openpyxl.styles import Font

from fedtally.common.data.diagnostics import Diagnostics
from fedtally.common.data.examples import Hints
from fedtally.common.data.loading import describe_examples
from fedtally.common.data.tabular.header import ExpectedColumns
from fedtally.common.data.tabular.site_file import SiteFile
from fedtally.common.data.tabular.table_files import read_sheet
from fedtally.common.data.tabular.workbooks.number_formats import is_percentage, misleading
from tests.support.clinic import HEADER, assert_is_the_clean_table, check, contents
from tests.unit.common.data.tabular.samples import TYPED, workbook

TABLE = [HEADER, *TYPED]


def write_xlsx(path, rows, hidden_rows, hidden_columns, merged, struck_out, formats):
    book = openpyxl.Workbook()
    sheet = book.active
    for row in rows:
        sheet.append(row)
    for row in hidden_rows:
        sheet.row_dimensions[row + 1].hidden = True
    for column in hidden_columns:
        sheet.column_dimensions["ABCDE"[column]].hidden = True
    for top, bottom, left, right in merged:
        sheet.merge_cells(None, top + 1, left + 1, bottom + 1, right + 1)
    for row, column in struck_out:
        sheet.cell(row + 1, column + 1).font = Font(strike=True)
    for (row, column), code in formats.items():
        sheet.cell(row + 1, column + 1).number_format = code
    book.save(path)


def write_xls(path, rows, hidden_rows, hidden_columns, merged, struck_out, formats):
    book = xlwt.Workbook()
    sheet = book.add_sheet("Data", cell_overwrite_ok=True)
    for row, cells in enumerate(rows):
        for column, value in enumerate(cells):
            font = "font: struck_out on" if (row, column) in struck_out else ""
            sheet.write(row, column, value, xlwt.easyxf(font, formats.get((row, column))))
    for row in hidden_rows:
        sheet.row(row).hidden = True
    for column in hidden_columns:
        sheet.col(column).hidden = True
    for block in merged:
        sheet.merge(*block)
    book.save(path)


@pytest.fixture(params=[("site.xlsx", write_xlsx), ("site.xls", write_xls)], ids=["xlsx", "xls"])
def saved(request, tmp_path):
    """Return a writer of workbooks. Rows and columns count from 0, and row 0 is the header."""
    name, write = request.param

    def save(rows=TABLE, hidden_rows=(), hidden_columns=(), merged=(), struck_out=(), formats=()):
        write(tmp_path / name, rows, hidden_rows, hidden_columns, merged, struck_out, dict(formats))
        return tmp_path / name

    return save


def test_a_plain_layout_gets_no_note(saved):
    path = saved(formats={(1, 1): "#,##0.00", (2, 1): "0"})
    assert_is_the_clean_table(path)
    assert check(path).notes == []


def test_hidden_rows_are_used_and_counted(saved):
    path = saved([*TABLE, [None]], hidden_rows=[0, 2, 4, 6])
    assert_is_the_clean_table(path)
    [note] = check(path).notes
    assert "2 hidden rows are used like any other, of 5 in all: rows 3 and 5." in note


def test_what_is_hidden_or_struck_out_is_noted_only_where_it_is_used(saved):
    rows = [[*row, "remark"] for row in TABLE]
    notes = check(saved(rows, hidden_columns=[1, 4], struck_out=[(3, 0), (3, 3), (5, 4)])).notes
    assert "a hidden column is used like any other: 'Dose (µg)'." in notes[0]
    assert "values that are struck out are used, in row 4." in notes[1]


def test_merged_cells_count_for_each_of_their_rows_and_add_none(saved):
    rows = [HEADER, [40, 1, "Pipe", 1], [50, 1], [], [60, 1, "None", "NA"]]
    path = saved(rows, merged=[(1, 3, 2, 2), (1, 3, 3, 3)])
    inputs, labels = contents(path)
    assert (inputs[:, 3].tolist(), labels) == ([1, 1, 0], [0, 0, 2])
    assert "merged cells counts for each of their rows: C2:C4 and D2:D4." in check(path).notes[0]


def test_a_value_merged_across_columns_is_in_the_first(saved):
    path = saved([HEADER, [40, None, "Pipe", 1]], merged=[(1, 1, 0, 1)])
    assert contents(path)[0].tolist() == [[-1, -2, 0, 1]]
    assert "is missing in the others: A2:B2." in check(path).notes[0]


def test_a_header_of_two_rows(saved):
    head = [["age", "pressure", None, "label"], [None, "high", "low", None]]
    rows = [[40 + n % 3, 120 + n % 4, 80 + n % 5, "ab"[n % 2]] for n in range(12)]
    path = saved([*head, *rows], merged=[(0, 1, 0, 0), (0, 0, 1, 2), (0, 1, 3, 3)])
    found, _ = describe_examples(path, Hints())
    assert ([c.name for c in found.columns], found.classes) == (["age", "high", "low"], ("a", "b"))


def test_a_number_format_that_shows_another_number_is_noted(saved):
    path = saved(formats={(5, 1): '#,##0,"k"'})
    assert_is_the_clean_table(path)
    assert 'as in B6, the number format #,##0,"k" shows thousands' in check(path).notes[0]


def test_percentages_are_marked(saved):
    path = saved(
        formats={(row, c): code for row in range(1, 6) for c, code in enumerate(['0"%"', "0.0%"])}
    )
    sheet = read_sheet(path, SiteFile(), ExpectedColumns(HEADER), Diagnostics())
    assert sheet.percent_columns == {1}


@pytest.mark.parametrize(
    ("codes", "shown"),
    [
        (["General", "0.00E+00", "@", "#,##0.00;[Red]-#,##0.00", '"$"#,##0', "# ?/?"], set()),
        (['_(* #,##0_);_(* \\(#,##0\\);_(* "-"_);_(@_)', "[$€-407] 0.00"], set()),
        (["0%"], set()),
        (["0.0,,"], {"thousands or millions"}),
        (['"Yes";;"No"', '[=1]"M";[=2]"F"'], {"a text"}),
        ([";;;"], {"nothing"}),
        (["00000"], {"leading zeros"}),
        (["d-mmm"], {"a date or a time"}),
        (['0 "kg"', '0.0 "lb"'], {"a unit that differs between rows"}),
    ],
)
def test_what_number_formats_show(codes, shown):
    assert set(misleading(codes).values()) == shown
    assert [code for code in codes if is_percentage(code)] in ([], ["0%"])


@pytest.mark.parametrize(
    "total",
    [
        ["=SUM(A2:A6)", "=SUM(B2:B6)", "All", "=COUNTA(D2:D6)"],
        [None, "=SUBTOTAL(109,Table1[Dose])", "Sum", None],
        ["=ROUND(AVERAGE($A$2:$A$6),1)", None, None, 1],
    ],
)
def test_a_row_of_totals_is_left_out_wherever_it_is(tmp_path, total):
    path = workbook(tmp_path / "site.xlsx", Data=[*TABLE[:3], total, *TABLE[3:]])
    assert_is_the_clean_table(path)
    assert check(path).notes == [f"{path}: totals of other rows are left out, in row 4."]


def test_a_record_that_is_filled_with_a_mean_stays(tmp_path):
    path = workbook(tmp_path / "a.xlsx", Data=[*TABLE, ["=AVERAGE(A2:A6)", 5, "Pipe", 1]])
    assert len(check(path).passed()) == 6


def test_a_formula_without_a_result_is_found_far_down(tmp_path):
    path = workbook(tmp_path / "a.xlsx", Data=[HEADER, *TYPED * 30, [40, "=A1*2", "Pipe", 1]])
    assert "no saved result, as in B152" in check(path).notes[0]


def test_a_visible_sheet_goes_before_a_hidden_one_and_either_is_noted(tmp_path):
    path = workbook(tmp_path / "site.xlsx", old=TABLE[:2], new=TABLE, Notes=[["by", "hand"]])
    book = openpyxl.load_workbook(path)
    book["old"].sheet_state = "hidden"
    book.save(path)
    assert_is_the_clean_table(path)
    assert (
        "only the sheet 'new' is read, although its columns are also in 'old'"
        in check(path).notes[0]
    )
    del book["new"]
    book.save(path)
    assert "only the hidden sheet 'old' is read." in check(path).notes[0]


def test_a_worksheet_that_is_full_may_have_lost_rows(tmp_path):
    book = xlwt.Workbook()
    sheet = book.add_sheet("Data")
    for row, cells in ((0, HEADER), (2**16 - 1, TYPED[0])):
        for column, value in enumerate(cells):
            sheet.write(row, column, value)
    book.save(tmp_path / "site.xls")
    assert "it ends at row 65,536, the last" in check(tmp_path / "site.xls").notes[0]


def test_text_that_is_named_xls(save):
    assert "give that name to text" in check(save("Age\tSmoker\n40\tPipe\n", "a.xls")).faults[0]
