"""Files of SPSS, Stata and SAS."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pyreadstat
import pytest

from fedtally.common.data.examples import Hints
from fedtally.common.data.loading import describe_examples
from fedtally.common.data.spec import Column, DataSettings
from fedtally.common.data.tabular import table_files
from tests.support.clinic import check, contents

SPEC = DataSettings(
    classes=("0", "1"),
    input="table",
    shape=(4,),
    label_column="ill",
    columns=(
        Column(name="age", mean=50, deviation=10, fill=55),
        Column(name="sex", categories=("F", "M")),
        Column(name="stage"),
    ),
)
CODES = pd.DataFrame(
    {"age": [40, 999, 62.5, 50], "sex": [1, 2, 9, 1], "stage": [1, 2, 3, 1], "ill": [0, 1, 1, 0]}
)
VALUE_LABELS = {
    "sex": {1: "M", 2: "F"},
    "stage": {1: "early", 2: "middle", 3: "late"},
    "ill": {0: "No", 1: "Yes"},
}
INPUTS = [[-1, 0, 1, 1], [0.5, 1, 0, 2], [1.25, 0, 0, 3], [0, 0, 1, 1]]
LABELS = [0, 1, 1, 0]
AS_TEXT = CODES.assign(age=[40, np.nan, 62.5, 50], sex=["M", "F", "", "M"])


def spss(path, frame=CODES, labels=VALUE_LABELS, **options):
    missing = {"age": [{"lo": 900, "hi": 999}], "sex": [9]}
    pyreadstat.write_sav(
        frame, path, variable_value_labels=labels, missing_ranges=missing, **options
    )
    return path


def stata(path):
    frame = CODES.astype(object).replace({999: "a", 9: "b"})
    missing = {"age": ["a"], "sex": ["b"]}
    labels = VALUE_LABELS | {"sex": {1: "M", 2: "F", "b": "refused"}}
    pyreadstat.write_dta(frame, path, variable_value_labels=labels, missing_user_values=missing)


WRITERS = {
    "site.sav": spss,
    "site.zsav": lambda path: spss(path, compress=True),
    "site.dta": stata,
    "by_pandas.DTA": lambda path: AS_TEXT.assign(
        sex=pd.Categorical(["M", "F", None, "M"])
    ).to_stata(path, write_index=False),
    "site.xpt": lambda path: pyreadstat.write_xport(AS_TEXT.rename(columns=str.upper), path),
}


def assert_is_the_table(path):
    inputs, labels = contents(path, SPEC)
    assert (inputs.tolist(), labels) == (INPUTS, LABELS)


@pytest.mark.parametrize("name", WRITERS)
def test_each_column_is_read_by_codes_or_labels_as_the_study_has_it(tmp_path, name):
    WRITERS[name](tmp_path / name)
    assert_is_the_table(tmp_path / name)


def test_the_notes_say_which_was_read(tmp_path):
    notes = "\n".join(check(spss(tmp_path / "site.sav"), SPEC).notes)
    assert "'sex' is read by its value labels, where 1 is 'M' and 2 is 'F'." in notes
    assert "'stage' is read by its codes, and not its value labels, where 1 is 'early'" in notes


def test_a_new_study_takes_labels_only_where_every_value_has_one(tmp_path):
    path = spss(tmp_path / "v.sav", pd.concat([CODES] * 3), VALUE_LABELS | {"age": {40: "least"}})
    found, _ = describe_examples(path, Hints("ill"))
    assert found.classes == ("No", "Yes")
    assert [c.categories for c in found.columns] == [(), ("F", "M"), ("early", "late", "middle")]
    assert found.columns[0].fill == 50  # the median without 999
    found, _ = describe_examples(path, Hints("stage", task="regression", kinds={"sex": "number"}))
    assert [c.categories for c in found.columns] == [(), (), ("No", "Yes")]
    assert found.more_settings["target-mean"] == 1.75


def test_events_coded_1_for_yes_and_2_for_no_are_read_by_their_labels(tmp_path):
    frame = CODES.assign(ill=[2, 1, 1, 2], days=[5, 6, 7, 8])
    path = spss(tmp_path / "a.sav", frame, VALUE_LABELS | {"ill": {1: "Yes", 2: "No"}})
    survival = {"task": "survival", "classes": (), "time_column": "days"}
    assert contents(path, SPEC.model_copy(update=survival))[1] == [[5, 0], [6, 1], [7, 1], [8, 0]]


@pytest.mark.parametrize("codes", ['"1" = "M"\n"2" = "F"', 'Mann = "M"\nFrau = "F"'])
def test_a_sites_map_may_name_the_codes_or_their_labels(tmp_path, codes):
    frame = CODES.assign(sex=[1, 2, np.nan, 1]).rename(columns={"sex": "geschl"})
    spss(tmp_path / "site.sav", frame, {"geschl": {1: "Mann", 2: "Frau"}})
    (tmp_path / "site.toml").write_text(f'[columns]\ngeschl = "sex"\n[values.sex]\n{codes}')
    assert_is_the_table(tmp_path)


def test_sas_keeps_its_labels_in_a_catalog(tmp_path, monkeypatch):
    """pyreadstat writes neither format, so a transport file with a format stands in."""
    frame = AS_TEXT.assign(sex=[1, 2, np.nan, 1])
    pyreadstat.write_xport(frame, tmp_path / "site.sas7bdat", variable_format={"sex": "SEXF"})
    (tmp_path / "formats.sas7bcat").touch()
    read_xport = pyreadstat.read_xport

    def read_sas7bdat(path, **options):
        frame, metadata = read_xport(path, **options)
        metadata.variable_to_label = {"sex": "SEXF"}
        return frame, metadata

    catalog = SimpleNamespace(value_labels={"SEXF": {1.0: "M", 2.0: "F"}})
    monkeypatch.setattr(pyreadstat, "read_sas7bdat", read_sas7bdat)
    monkeypatch.setattr(pyreadstat, "read_sas7bcat", lambda *_, **__: (None, catalog))
    assert_is_the_table(tmp_path)


def test_cases_that_spss_filters_out_are_noted(tmp_path):
    path = spss(tmp_path / "site.sav", CODES.assign(**{"filter_$": [1, 0, np.nan, 1]}))
    assert "filter_$ leaves out 2 rows, and all rows are used" in "".join(check(path, SPEC).notes)


def test_damaged_and_oversized_files(tmp_path, monkeypatch):
    whole = spss(tmp_path / "site.sav").read_bytes()
    for name, content in (("cut.sav", whole[:-20]), ("a.dta", b""), ("a.sas7bdat", b"age,sex")):
        (tmp_path / name).write_bytes(content)
        assert "can't read it as a" in check(tmp_path / name, SPEC).faults[0]
    monkeypatch.setattr(table_files, "MAX_TABLE_CELLS", 15)
    assert "more than 15 cells" in check(tmp_path / "site.sav", SPEC).faults[0]
