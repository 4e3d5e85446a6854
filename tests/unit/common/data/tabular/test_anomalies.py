"""Codes, strays and other units in a validation set and at a site."""

import numpy as np
import pytest

from fedtally.common.data.examples import ColumnAnomaly
from tests.unit.common.data.tabular.wards import (
    STUDY,
    anomalies,
    check,
    column_of,
    every,
    inputs,
    patients,
    study_of,
)

CODES = [
    ("weight", 9999, 20),
    ("weight", 9999, 200),
    ("weight", 0, 12),
    ("age", 99, 10),
    ("age", 250, 7),
    ("lactate", 888, 3),
    ("lactate", -1, 10),
    ("visits", -1, 10),
    ("visits", 99, 25),
]


@pytest.mark.parametrize(("name", "code", "step"), CODES)
@pytest.mark.slow
def test_init_names_a_code_and_scales_as_if_it_were_blank(name, code, step):
    table = patients(**{name: every(step, code)})
    spec, [note] = study_of(table)
    assert f"{name!r} has {code} in {len(table[::step])} row" in note
    assert f"--missing {name}={code}," in note
    coded = column_of(spec, name)
    blank = column_of(study_of(patients(**{name: every(step, None)}))[0], name)
    assert (coded.mean, coded.deviation, coded.fill) == (blank.mean, blank.deviation, blank.fill)
    assert np.abs(inputs(table, spec)[:, spec.columns.index(coded)]).max() <= coded.cap <= blank.cap


@pytest.mark.parametrize(("name", "code", "step"), CODES)
def test_check_names_a_code_and_reports_more_than_a_few(name, code, step):
    found = check(patients(seed=1, **{name: every(step, code)}), STUDY)
    [note] = found.notes
    assert f"{name!r} has {code} in" in note
    assert f'missing = ["{name}={code}"]' in note
    assert anomalies(found) == ({} if step == 200 else {name: ColumnAnomaly.STRAYS})


def test_several_codes_are_named_even_if_they_are_most_of_a_column():
    weights = np.select(
        [np.arange(200) < 115, np.arange(200) < 120], [-999, 9999], patients().weight
    )
    spec, [note] = study_of(patients(weight=weights))
    assert "-999 in 115 rows and 9999 in 5 rows" in note
    assert "--missing -999," in note
    assert column_of(spec, "weight").mean == pytest.approx(78, abs=3)


def test_a_study_without_caps_keeps_its_twenty_deviations():
    columns = tuple(column.model_dump(exclude={"cap"}) for column in STUDY.columns)
    stored = type(STUDY).model_validate(STUDY.model_dump() | {"columns": columns})
    table = patients(age=every(10, 9999))
    assert (inputs(table, stored).max(), inputs(table, STUDY)[:, 0].max()) == (20, 5)


@pytest.mark.parametrize(
    ("change", "anomaly", "words"),
    [
        ({"lactate": lambda c: c / 9}, ColumnAnomaly.SMALLER, "many times smaller"),
        ({"lactate": lambda c: c * 10}, ColumnAnomaly.HIGH, "Check its unit"),
        (
            {"weight": lambda c: c.mask(c.index < 60, c / 100)},
            ColumnAnomaly.TWO_SCALES,
            "100 times",
        ),
        (
            {"weight": lambda c: c.mask(c.index < 9, c * 1e3)},
            ColumnAnomaly.TWO_SCALES,
            "1,000 times",
        ),
        ({"age": every(2, None)}, ColumnAnomaly.OFTEN_MISSING, "lacks 50% of its values"),
        ({"sex": every(3, None)}, ColumnAnomaly.OFTEN_MISSING, "and the study's 0%"),
    ],
)
def test_a_column_that_is_unlike_the_studys(change, anomaly, words):
    found = check(patients(seed=1, **change), STUDY)
    assert anomalies(found) == dict.fromkeys(change, anomaly)
    assert words in found.notes[0]


@pytest.mark.parametrize("centre", [0, 1])
def test_a_tenfold_unit_that_leaves_the_median_near_the_mean(centre):
    rng = np.random.default_rng(0)
    draw = (lambda: rng.lognormal(0, 1.5, 200)) if centre else (lambda: rng.normal(0, 1, 200))
    spec, _ = study_of(patients(lactate=draw()))
    found = check(patients(lactate=10 * draw()), spec)
    assert anomalies(found) == {"lactate": ColumnAnomaly.LARGER}


def test_sound_sites_get_no_note_and_hardly_a_value_is_capped():
    for seed in range(1, 6):
        site = patients(300, seed)
        assert check(site, STUDY).notes == []
        caps = [column.cap for column in STUDY.columns[:4]]
        assert (np.abs(inputs(site, STUDY)[:, :4]) >= caps).mean() < 0.002


def test_a_flag_has_no_unit_to_check():
    spec, _ = study_of(patients(visits=[1] + [0] * 19 + [0] * 180))
    assert check(patients(visits=[1, 1, 1, 0] * 50), spec).notes == []


def test_a_code_is_named_beside_cells_of_another_scale():
    def spoiled(weight):
        return every(20, -999)(weight.mask(weight.index % 4 == 1, weight / 100))

    table = patients(weight=spoiled)
    for notes in (study_of(table)[1], check(table, STUDY).notes):
        assert "100 times smaller" in " ".join(notes)
        assert "-999 in 10 rows" in " ".join(notes)
