"""CSV and other delimited text."""

import csv
import unicodedata

import pytest

from fedtally.common.data.loading import check_examples
from fedtally.common.data.spec import DataSettings
from fedtally.common.data.tabular import rows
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


@pytest.mark.parametrize("text", AS_PEOPLE_SAVE_IT.values(), ids=AS_PEOPLE_SAVE_IT)
def test_text_tables_as_people_save_them(save, text):
    assert_is_the_clean_table(save(text))


def test_other_names_for_text_tables(save):
    assert_is_the_clean_table(save(as_text([HEADER, *ROWS], "\t"), "site.TSV"))
    assert_is_the_clean_table(save(CLEAN, "processed.data"))


def test_a_table_longer_than_one_chunk(save, monkeypatch):
    monkeypatch.setattr(rows, "_CELLS_PER_CHUNK", 5)
    assert_is_the_clean_table(save(CLEAN))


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


def write_table(separator, quote='"', row_names=True):
    """Return the clean table as R's write.table writes it."""

    def line(cells):
        texts = (cell or "NA" for cell in cells)
        return separator.join(
            t if t[0].isdigit() or t == "NA" else quote + t + quote for t in texts
        )

    rows = ([f"p{n}", *row] if row_names else row for n, row in enumerate(ROWS))
    return "\n".join(map(line, [HEADER, *rows])) + "\n"


@pytest.mark.parametrize(("separator", "quote"), [(" ", '"'), (",", '"'), ("\t", ""), (";", "")])
def test_rs_row_names_are_left_out_with_a_note(save, separator, quote):
    path = save(write_table(separator, quote), "site.txt")
    assert_is_the_clean_table(path)
    [note] = check(path).notes
    assert "the first cell of each row is taken for the row's name" in note


def test_a_cell_too_many_in_every_row_may_be_a_decimal_comma(save):
    rows = "".join(f"{40 + n},2,5,Pipe,1\n" for n in range(5))
    [fault] = check(save(as_text([HEADER]) + rows)).faults
    assert "more cells than the 4 columns" in fault
    assert "If each row begins with its name" in fault


def test_a_separator_after_each_row_but_the_header_is_no_row_name(save):
    assert_is_the_clean_table(save(as_text([HEADER, *([*row, ""] for row in ROWS)], "\t")))


def test_spaces_between_cells_with_or_without_a_header(save):
    aligned = "".join(f"  {line}  \n" for line in write_table("   ", row_names=False).splitlines())
    assert_is_the_clean_table(save(aligned, "site.dat"))
    headless = save(aligned.partition("\n")[2], "site.data")
    assert_is_the_clean_table(headless, SPEC.model_copy(update={"header": tuple(HEADER)}))


def test_between_spaces_a_blank_cell_would_shift_the_others(save):
    text = write_table(" ", row_names=False).replace("62.5 NA NA", "62.5 NA")
    assert "fewer than 4 cells in row 4. Write NA" in check(save(text)).faults[0]


def test_one_column_of_text_is_not_split_at_its_spaces(save):
    spec = DataSettings(
        classes=("a", "b"), input="text", shape=(8,), text_column="note", label_column="label"
    )
    path = save("note\nwrong label\nshort note\nno note\n")
    assert len(check_examples(path, spec, "test", labelled=False).passed()) == 3
