"""Marks and declared codes for a missing value, among inputs and labels."""

import numpy as np
import pytest

from fedtally.common.data.examples import ColumnAnomaly
from fedtally.common.data.loading import check_examples
from fedtally.common.errors import InputError
from fedtally.common.study.study import Study
from tests.support.consortium import fedtally
from tests.unit.common.data.tabular.wards import (
    STUDY,
    anomalies,
    as_data,
    check,
    column_of,
    every,
    inputs,
    patients,
    study_of,
)

BLANK = patients(weight=every(20, None))


@pytest.mark.parametrize("mark", ["\\N", "#NULL!", "#DIV/0!", "#WERT!", "(null)", ".", ".d", "._"])
def test_an_exports_mark_is_a_blank_cell(mark):
    np.testing.assert_array_equal(
        inputs(patients(weight=every(20, mark)), STUDY), inputs(BLANK, STUDY)
    )


def test_a_mark_is_no_category_and_a_failed_formula_is_noted():
    spec, [note] = study_of(patients(sex=every(9, "\\N"), age=every(50, "#REF!")))
    assert column_of(spec, "sex").categories == ("F", "M")
    assert "'age' has a formula's error, which counts as missing, in rows 1 ('#REF!')" in note


@pytest.mark.parametrize(
    ("code", "cell"),
    [
        (9999, 9999.0),
        (9999, "9 999"),
        ("-888", "-888,0"),
        ("-888.0", "\N{MINUS SIGN}888"),
        ("-99,9", -99.9),
        (-99.9, float(np.float32(-99.9))),
        ("not done", " Not  Done"),
        ("WEIGHT = 0", 0),
    ],
)
def test_a_declared_code_is_a_blank_cell_however_it_is_written(code, cell):
    table = patients(weight=every(20, cell))
    spec, [note] = study_of(table, missing=[code])
    assert spec.columns == study_of(BLANK)[0].columns
    assert note == "Declared codes count as missing in 'weight' (10 rows)."
    np.testing.assert_array_equal(inputs(table, spec), inputs(BLANK, spec))


def test_a_code_with_a_decimal_point_says_nothing_of_the_tables_decimal_mark(save):
    spec = STUDY.model_copy(update={"missing": ("-999",)})
    text = "age;weight;lactate;visits;sex;outcome\n40;70,5;1,250;1;F;ill\n50;-999.0;2;1;M;ill\n"
    expected = patients(2, age=[40, 50], weight=[70.5, None], lactate=[1.25, 2], visits=1)
    np.testing.assert_array_equal(inputs(save(text), spec)[:, :4], inputs(expected, spec)[:, :4])


@pytest.mark.parametrize(
    "line",
    [
        'missing = [888, "UNK"]',
        'missing = ["weight=888", "Sex=unk"]',
        'missing = { Gewicht = 888, sex = ["UNK"] }',
    ],
)
def test_a_site_declares_its_own_codes(save, tmp_path, line):
    table = patients(weight=every(20, 888), sex=every(25, "UNK"))
    save(table.rename(columns={"weight": "Gewicht"}).to_csv(index=False))
    save(f'{line}\n[columns]\nGewicht = "weight"', "site.toml")
    blank = patients(weight=every(20, None), sex=every(25, None))
    np.testing.assert_array_equal(inputs(tmp_path, STUDY), inputs(blank, STUDY))
    assert check(tmp_path, STUDY).notes == []


def test_text_among_numbers_is_a_fault_that_says_how_to_declare_it():
    table = patients(weight=every(20, "UNK"))
    [fault] = check(table, STUDY).faults
    assert 'missing = ["weight=UNK"]' in fault
    with pytest.raises(InputError, match="If 'UNK' means missing, give --missing UNK"):
        study_of(table)


@pytest.mark.slow
def test_init_takes_negative_codes_and_refuses_a_column_that_is_not_there(save, tmp_path):
    path = save(patients(weight=every(20, -1), lactate=every(10, 0)).to_csv(index=False))
    init = ("init", tmp_path / "study", "--validation", path, "--label-column", "outcome")
    assert "Did you mean 'lactate'?" in fedtally(*init, "--missing", "lactat=0").output
    result = fedtally(
        *init, "--missing", "-1", "--missing", "lactate=0", "--set", "data.missing=99"
    )
    assert "in 'weight' (10 rows) and 'lactate' (20 rows)" in result.output
    data = Study.load(tmp_path / "study").settings.data
    assert data.missing == ("-1", "lactate=0", "99")
    assert [column.missing for column in data.columns] == [0, 0.05, 0.1, 0, 0]


@pytest.mark.parametrize("label", ["NULL", "nan", "N/A", "-99"])
def test_a_label_that_is_probably_missing(label):
    table = patients(outcome=every(25, label))
    [note] = study_of(table)[1]
    assert f"The label {label!r} has become a class, and is probably a missing label" in note
    [fault] = check(table, STUDY).faults
    assert f"the label {label!r}, in rows 1, 26" in fault
    assert "probably a missing one" in fault


@pytest.mark.parametrize(("label", "missing"), [("\\N", ()), ("#NULL!", ()), ("7", [7])])
def test_a_label_that_is_surely_missing_is_a_fault_and_no_class(label, missing):
    table = patients(outcome=every(25, label))
    spec, _ = study_of(table, missing)
    assert spec.classes == ("ill", "well")
    [fault] = check(table, spec).faults
    assert "missing" in fault
    assert "rows 1" in fault


def test_a_code_that_is_one_of_two_classes_holds_only_for_the_inputs():
    table = patients(outcome=[-1, 1] * 100, weight=every(20, -1))
    spec, _ = study_of(table, [-1])
    assert (spec.classes, column_of(spec, "weight").missing) == (("-1", "1"), 0.05)
    assert check(table, spec).passed().class_counts().tolist() == [100, 100]


def test_a_code_among_targets_is_noted_and_once_declared_is_a_fault():
    table = patients(weight=every(40, 9999))
    [note] = study_of(table, task="regression", label="weight")[1]
    assert "the target 'weight' has 9999 in 5 rows" in note
    spec, _ = study_of(table, [9999], task="regression", label="weight")
    assert spec.target_deviation < 15
    [fault] = check(table, spec).faults
    assert "a code that is declared as missing in rows 1 ('9999')" in fault


@pytest.mark.parametrize(
    ("categories", "spelled"),
    [
        (("F", "M"), ("Female", "male")),
        (("Female", "Male"), ("woman", "man")),
        (("No", "Yes"), ("0", "1")),
        (("N", "Y"), ("FALSE", "TRUE")),
        (("Left", "Right"), ("L", "R")),
    ],
)
def test_categories_whose_meaning_is_plain_are_read(categories, spelled):
    spec, _ = study_of(patients(sex=categories * 100))
    table = patients(sex=spelled * 100)
    np.testing.assert_array_equal(inputs(table, spec), inputs(patients(sex=categories * 100), spec))
    [note] = check(table, spec).notes
    assert f"{spelled[0]!r} as {categories[0]!r}" in note


def test_yes_and_no_are_read_where_the_study_has_1_and_0():
    spec, _ = study_of(patients(visits=[0, 0, 0, 1] * 50))
    expected = inputs(patients(visits=[1, 0] * 100), spec)
    np.testing.assert_array_equal(inputs(patients(visits=["Yes", "n"] * 100), spec), expected)
    assert "has text" in check(patients(visits=["Yes", "n"] * 100), STUDY).faults[0]


@pytest.mark.parametrize(
    ("categories", "spelled"),
    [(("F", "M"), (1, 2)), (("No", "Yes"), (1, 2)), (("Married", "Mated"), ("M", "S"))],
)
def test_a_column_with_no_known_value_is_a_fault_but_not_in_rows_to_predict(categories, spelled):
    spec, _ = study_of(patients(sex=categories * 100))
    table = patients(sex=spelled * 100)
    [fault] = check(table, spec).faults
    assert "the column 'sex' has no value that the study knows" in fault
    assert "under [values]" in fault
    assert check_examples(as_data(table), spec, "test", labelled=False).faults == []


@pytest.mark.parametrize(
    ("values", "anomaly", "words"),
    [
        (["M", "1", "2", "3"], ColumnAnomaly.MOSTLY_UNKNOWN, "unknown to the study in most"),
        (["M", "M", "F", "X"], ColumnAnomaly.PARTLY_UNKNOWN, "unknown to the study in many"),
    ],
)
def test_unknown_codes_are_never_taken_for_one_value_throughout(values, anomaly, words):
    found = check(patients(sex=values * 50), STUDY)
    assert anomalies(found) == {"sex": anomaly}
    [note] = found.notes
    assert words in note
