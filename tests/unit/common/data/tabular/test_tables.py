import csv
import unicodedata
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from openpyxl import Workbook

from fedtally.common.data.examples import ColumnAnomaly, InMemoryData
from fedtally.common.data.listing import list_sites
from fedtally.common.data.spec import Column, DataSettings
from fedtally.common.data.tabular import table_files
from tests.support.clinic import (
    HEADER,
    ROWS,
    SPEC,
    as_text,
    assert_is_the_clean_table,
    changed,
    check,
    contents,
)

CLEAN = as_text([HEADER, *ROWS])
COMMAS = [[cell.replace(".", ",") for cell in row] for row in (HEADER, *ROWS)]
TYPED = [
    [40, 1500.5, "None", "Melanoma"],
    [None, 1000, "Pipe", 1],
    [62.5, "?", None, "NA"],
    ["50", "0,25", "Pipe", "None"],
    [45, 2000, "None", "Zürich"],
]
AS_PEOPLE_SAVE_IT = {
    "clean": CLEAN,
    "columns in another order": as_text(row[::-1] for row in (HEADER, *ROWS)),
    "names in capitals, with spaces": as_text(
        [[" AGE", "dose  (µG) ", "smoker", "DIAGNOSIS"], *ROWS]
    ),
    "extra columns": as_text(
        [["", "_age", *HEADER, "_age"], *(["0", "a,b", *r, "x\ny"] for r in ROWS)]
    ),
    "semicolons": as_text([HEADER, *ROWS], ";"),
    "tabs": as_text([HEADER, *ROWS], "\t"),
    "semicolons and decimal commas": as_text(COMMAS, ";"),
    "quoted decimal commas": as_text(COMMAS),
    "thousands": as_text(changed((1, 1, "1,500.5"), (2, 1, "1,000"), (5, 1, "2 000"))),
    "thousands with points": as_text(
        changed((1, 1, "1.500,5"), (2, 1, "1.000"), (3, 0, "62,5"), (4, 1, ",25")), ";"
    ),
    "exponents and signs": as_text(changed((1, 0, "+4E1"), (4, 1, "2.5e-01"), (5, 0, "45."))),
    "a byte-order mark": "\ufeff" + as_text([HEADER, *ROWS], quoting=csv.QUOTE_ALL),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "empty rows": "\n" + CLEAN.replace("\n", "\n\n,,,\n  \n"),
    "a title": "Export of 2024-01-31, ward 3; all ages\n\nAge\n" + CLEAN,
    "a padded title": "Patients;;;\nSite:;North;;\n;;;\n" + as_text([HEADER, *ROWS], ";"),
    "Excel's separator line": "sep=;\n" + as_text([HEADER, *ROWS], ";"),
    "spaces after commas": CLEAN.replace(",", " , "),
    "a comma at each line's end": CLEAN.replace("\n", ",\n"),
    "labels spelled otherwise": as_text(changed((1, 3, "melanoma"), (2, 3, "1.0"), (3, 3, "na "))),
    "a label with a space": as_text(changed((2, 3, " 1")), quoting=csv.QUOTE_ALL),
    "a label with a decimal comma": as_text(changed((2, 3, "1,0")), ";"),
    "decomposed accents": unicodedata.normalize("NFD", CLEAN),
    "categories spelled otherwise": as_text(changed((1, 2, " NONE"), (2, 2, "pipe"))),
    "underscores and line breaks in names": as_text(changed((0, 0, "Age\n"), (0, 1, "dose_(µg)"))),
    "full-width letters and digits": as_text(
        changed((0, 0, "\uff21ge"), (1, 3, "\uff2delanoma"), (3, 0, "\uff16\uff12\uff0e\uff15"))
    ),
    "NA for missing": as_text(changed((2, 0, "NA"), (3, 1, "N/A"), (3, 2, "NA"))),
    "? for missing": as_text(changed((2, 0, "?"), (3, 1, " ? "), (3, 2, "?"))),
}


@pytest.fixture
def save(tmp_path):
    def write(text, name="site.csv", encoding="utf-8"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return tmp_path / name

    return write


def workbook(path, **sheets):
    book = Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        page = book.create_sheet(title)
        for row in rows:
            page.append(row)
    book.save(path)
    return path


@pytest.mark.parametrize("text", AS_PEOPLE_SAVE_IT.values(), ids=AS_PEOPLE_SAVE_IT)
def test_text_tables_as_people_save_them(save, text):
    assert_is_the_clean_table(save(text))


def test_other_names_for_text_tables(save):
    assert_is_the_clean_table(save(as_text([HEADER, *ROWS], "\t"), "site.TSV"))
    assert_is_the_clean_table(save(CLEAN, "processed.data"))


def test_a_table_longer_than_one_chunk(save, monkeypatch):
    monkeypatch.setattr(table_files, "_CELLS_AT_A_TIME", 5)
    assert_is_the_clean_table(save(CLEAN))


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


def test_parquet_and_dataframes(tmp_path):
    frame = pd.DataFrame(
        {
            "Diagnosis": pd.Categorical([row[3] for row in ROWS]),
            "age": pd.array([40, None, 62.5, 50, 45], "Float32"),
            "Dose (µg)": [Decimal(row[1]) if row[1] else None for row in ROWS],
            "Smoker": [row[2] or None for row in ROWS],
            "tags": [[1], [], [2, 3], None, [4]],
        },
        index=list("vwxyz"),
    )
    assert_is_the_clean_table(InMemoryData("frame", frame))
    frame.reindex(list("vw-xyz")).to_parquet(tmp_path / "site.parquet")
    assert_is_the_clean_table(tmp_path / "site.parquet")
    assert_is_the_clean_table(InMemoryData("frame", pd.DataFrame(TYPED, columns=HEADER)))


def test_parquet_in_parts_and_with_text_as_bytes(tmp_path):
    (folder := tmp_path / "North.parquet").mkdir()
    frame = pd.DataFrame(ROWS, columns=HEADER).map(str.encode)
    frame[:2].to_parquet(folder / "part-00000-c000.snappy.parquet")
    frame[2:].to_parquet(folder / "part-00001-c000.snappy.parquet")
    for marker in ("_SUCCESS", "._SUCCESS.crc"):
        (folder / marker).touch()
    assert list_sites(tmp_path) == {"North": folder}
    assert_is_the_clean_table(folder)
    frame.to_parquet(folder / "test.parquet")
    assert "a site is one table" in check(folder).faults[0]


def test_true_and_false_are_1_and_0_in_any_file(save, tmp_path):
    spec = SPEC.model_copy(update={"columns": (Column(name="x", fill=0.5),), "shape": (1,)})
    rows = [["x", "Diagnosis"], [True, "NA"], [False, "NA"], [None, "NA"]]
    pd.DataFrame(rows[1:], columns=rows[0]).to_parquet(parquet := tmp_path / "site.parquet")
    text = save("x,Diagnosis\nTRUE,NA\nfalse,NA\n,NA\n")
    for path in (parquet, text, workbook(tmp_path / "site.xlsx", Data=rows)):
        assert contents(path, spec)[0].tolist() == [[1], [0], [0.5]]


def test_a_formula_that_was_never_worked_out_is_noted(tmp_path):
    assert check(workbook(tmp_path / "site.xlsx", Data=[HEADER, *TYPED])).notes == []
    rows = [HEADER, *TYPED, [40, "=A7*2", "Pipe", 1]]
    [note] = check(workbook(tmp_path / "site.xlsx", Data=rows)).notes
    assert "formulas with no saved result, as in B7, count as missing" in note


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_the_encoding_is_the_one_that_the_site_names(save, tmp_path, encoding):
    [fault] = check(save(CLEAN, encoding=encoding)).faults
    assert "site.csv: near line 1 are bytes that aren't utf-8 text" in fault
    assert 'encoding = "cp1252"' in fault
    save(f'encoding = "{encoding}"', "site.toml")
    assert_is_the_clean_table(tmp_path)


def test_bad_bytes_far_down_name_their_line(save):
    path = save(CLEAN + "40,1,None,1\n" * 5000)
    path.write_bytes(path.read_bytes() + "40,1,None,Zürich\n".encode("cp1252"))
    assert "near line 5,007 are" in check(path).faults[0]


@pytest.mark.parametrize("text", ['encoding = "klingon"', 'encoding = "zlib"', "colour = 1", "="])
def test_a_bad_site_file(save, tmp_path, text):
    save(CLEAN)
    assert check(tmp_path).faults == []
    save(text, "site.toml")
    assert check(tmp_path).faults[0].startswith(str(tmp_path / "site.toml"))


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


@pytest.mark.parametrize(
    ("values", "usual", "oddity"),
    [
        ([0] * 30 + [None], {}, ColumnAnomaly.ZERO),
        ([7] * 30, {}, ColumnAnomaly.CONSTANT),
        ([None] * 30, {}, ColumnAnomaly.MISSING),
        (np.linspace(4, 6, 30), {}, ColumnAnomaly.LOW),
        (np.linspace(400, 600, 30), {}, ColumnAnomaly.HIGH),
        (np.linspace(100, 300, 30), {}, ColumnAnomaly.NONE),
        ([200] * 30, {"commonest": 0.95}, ColumnAnomaly.NONE),
        ([None] * 30, {"missing": 0.9}, ColumnAnomaly.NONE),
        ([0] * 3, {}, ColumnAnomaly.NONE),
    ],
)
def test_a_column_is_odd_only_beyond_chance(values, usual, anomaly):
    column = Column(name="x", mean=200, deviation=50, **{"commonest": 0.2, "missing": 0.1} | usual)
    spec = DataSettings(
        classes=("a", "b"), input="table", shape=(1,), label_column="y", columns=(column,)
    )
    data_check = check(InMemoryData("frame", pd.DataFrame({"x": values, "y": "a"})), spec)
    assert data_check.passed().anomalies == (anomaly,)
    assert len(data_check.notes) == bool(anomaly)


def test_the_forms_of_tables_and_arrays_do_not_mix(save, tmp_path):
    np.savez(tmp_path / "site.npz", features=np.zeros((2, 4)), labels=[1, 1])
    assert "the study takes a table" in check(tmp_path / "site.npz").faults[0]
    features = DataSettings(classes=SPEC.classes, input="features", shape=(4,))
    assert "this is a table, and the study takes features" in check(save(CLEAN), features).faults[0]
    save(CLEAN, "more.csv")
    assert "a site is one table" in check(tmp_path).faults[0]
