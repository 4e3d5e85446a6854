"""Numbers that are written with a unit or as a limit."""

import numpy as np
import pytest
from openpyxl import load_workbook

from fedtally.common.data.notation import read_quantity, unit_key
from fedtally.common.errors import InputError
from tests.unit.common.data.tabular.wards import (
    STUDY,
    check,
    column_of,
    every,
    inputs,
    patients,
    study_of,
    written,
)


@pytest.mark.parametrize(
    ("cell", "number", "unit", "side"),
    [
        ("12,5 %", 12.5, "%", 0),
        ("1.234,50\N{NO-BREAK SPACE}€", 1234.5, "€", 0),
        ("($1,200.50)", -1200.5, "$", 0),
        ("$ (1,200.50)", -1200.5, "$", 0),
        ("-£3", -3, "£", 0),
        ("CHF 1'250.00", 1250, "CHF", 0),
        ("37.2°C", 37.2, "°C", 0),
        ("120 mm Hg", 120, "mm Hg", 0),
        ("4.5 x10^9/L", 4.5, "x10^9/L", 0),
        ("<=0.5 mg/dL", 0.5, "mg/dL", -1),
        ("≥ 60 mL/min/1.73m2", 60, "mL/min/1.73m2", 1),
        ("90+", 90, "", 1),
        ("<-20", -20, "", -1),
    ],
)
def test_a_cell_is_split_into_its_number_its_unit_and_its_limit(cell, number, unit, side):
    quantity = read_quantity(cell)
    assert (np.fmax(*quantity.readings), quantity.unit, quantity.side) == (number, unit, side)


@pytest.mark.parametrize(
    "cell", ["120/80", "18-39", "2nd", "T1", "01JAN2020", "12:30", "3 or more", "1.2.3 kg", "$"]
)
def test_other_text_with_digits_is_no_number(cell):
    assert read_quantity(cell) is None


@pytest.mark.parametrize("spellings", ["€ EUR euros", "yrs Years y", "µg/L ug/l mcg/L", "kg KGs"])
def test_spellings_of_one_unit(spellings):
    assert len(set(map(unit_key, spellings.split()))) == 1


@pytest.mark.parametrize(
    ("pattern", "unit"),
    [("{} kg", "kg"), ("{}mg/dL", "mg/dL"), ("{:.2f} €", "€"), ("USD {}", "USD"), ("{}%", "%")],
)
@pytest.mark.slow
def test_a_column_with_one_unit_is_the_same_as_its_plain_numbers(pattern, unit):
    table = patients(weight=written(pattern))
    spec, [note] = study_of(table)
    plain = column_of(STUDY, "weight")
    assert column_of(spec, "weight") == plain.model_copy(update={"unit": unit})
    assert "'weight'" in note
    expected = inputs(patients(), STUDY)
    for site, study, notes in ((table, spec, 0), (patients(), spec, 0), (table, STUDY, 1)):
        np.testing.assert_array_equal(inputs(site, study), expected)
        assert len(check(site, study).notes) == notes


def test_a_site_in_another_unit_than_the_studys_is_a_fault():
    spec, _ = study_of(patients(weight=written("{} kg")))
    [fault] = check(patients(weight=written("{} lb")), spec).faults
    assert "has another unit in rows 1 (" in fault
    assert "the study's numbers are in 'kg'" in fault


def test_several_units_in_one_column_are_never_read_as_one():
    table = patients(weight=lambda column: every(4, "170 lb")(written("{} kg")(column)))
    spec, [note] = study_of(table)
    assert "weight" not in [column.name for column in spec.columns]
    assert "several units ('kg' and 'lb')" in note
    [fault] = check(table, STUDY).faults
    assert "another unit in rows 1 ('170 lb'), 5 ('170 lb')" in fault


@pytest.mark.parametrize("cell", ["6 months", "2a", "5k"])
def test_an_ending_that_few_cells_have_is_text(cell):
    [fault] = check(patients(age=every(50, cell)), STUDY).faults
    assert f"has text in rows 1 ({cell!r})" in fault


@pytest.mark.parametrize(
    ("values", "notes"),
    [
        (["<18", "18-39", "65+", "65+"], 0),
        (["<=50K", ">50K"] * 2, 0),
        (["1A", "1B", "2A", "3C"], 0),
        (["1st", "2nd", "3rd", "4th"], 0),
        (["1 week", "2 weeks", "1 month", "6 months"], 1),
    ],
)
def test_bands_and_grades_stay_categories(values, notes):
    spec, said = study_of(patients(age=values * 50))
    assert (set(column_of(spec, "age").categories), len(said)) == (set(values), notes)


@pytest.mark.parametrize(("limits", "low"), [("limit", 0.8), ("half", 0.4)])
def test_the_study_says_how_a_limit_is_read(limits, low):
    table = patients(lactate=every(2, "≤0.8"), age=every(10, ">89"))
    read_as = patients(lactate=every(2, low), age=every(10, 89))
    spec, notes = study_of(table, limits=limits)
    assert spec.columns == study_of(read_as)[0].columns
    assert [f'data.limits = "{limits}"' in note for note in notes] == [True, True]
    np.testing.assert_array_equal(inputs(table, spec), inputs(read_as, spec))


def test_a_study_without_the_key_refuses_a_limit_unless_the_site_says_how(save, tmp_path):
    spec = STUDY.model_copy(update={"limits": None})
    save(patients(lactate=every(10, "<0.8")).to_csv(index=False))
    [fault] = check(tmp_path, spec).faults
    assert "is no missing value" in fault
    assert "blank" not in fault
    save('limits = "half"', "site.toml")
    expected = inputs(patients(lactate=every(10, 0.4)), spec)
    np.testing.assert_array_equal(inputs(tmp_path, spec), expected)
    with pytest.raises(InputError, match=r"data\.limits can't be 'zero'"):
        study_of(patients(), limits="zero")


def test_a_percentage_is_a_fraction_where_the_study_has_fractions():
    fractions = patients(weight=lambda column: column / 100)
    spec, _ = study_of(fractions)
    table = patients(weight=written("{}%"))
    np.testing.assert_allclose(inputs(table, spec), inputs(fractions, spec), atol=1e-6)
    assert "55% is read as 0.55" in check(table, spec).notes[0]


def test_a_workbooks_percentages_are_read_as_the_study_has_them(tmp_path):
    fractions = patients(30, weight=lambda column: column / 100)
    fractions.to_excel(path := tmp_path / "site.xlsx", index=False)
    book = load_workbook(path)
    for cell in book.active["B"][1:]:
        cell.number_format = "0.0%"
    book.save(path)
    of_fractions, _ = study_of(fractions)
    assert study_of(path) == (of_fractions, [])
    np.testing.assert_array_equal(inputs(path, of_fractions), inputs(fractions, of_fractions))
    np.testing.assert_array_equal(inputs(path, STUDY), inputs(patients(30), STUDY))

    book.active["B2"].number_format = "General"
    book.save(path)
    assert "shows 55% for a value of 0.55, and other rows don't" in check(path, STUDY).notes[0]


def test_a_target_with_a_currency():
    table = patients(weight=lambda column: written("${:,.2f}")(column * 100))
    spec, [note] = study_of(table, task="regression", label="weight")
    assert "'weight' has numbers with a unit" in note
    assert check(table, spec).passed().labels == pytest.approx(patients().weight * 100)


@pytest.mark.parametrize("pattern", ["~{}", "{}*", "{} ± 2", "{}/80", "1:{}", "5'{}\""])
def test_numbers_with_signs_that_are_not_read_get_a_note(pattern):
    _, notes = study_of(patients(age=written(pattern)))
    assert any("'age' holds numbers with signs" in note for note in notes)


@pytest.mark.parametrize("pattern", ["J{}.1", "{}-99", "1.{}.2", "01/02/19{}"])
def test_codes_bands_and_dates_get_no_such_note(pattern):
    _, notes = study_of(patients(age=written(pattern)))
    assert not any("with signs" in note for note in notes)
