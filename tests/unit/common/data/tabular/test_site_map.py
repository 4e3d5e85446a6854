"""A site's map from its own names and codes to the study's, and the draft of it."""

import random
import re
import tomllib

import numpy as np
import pytest
from PIL import Image

from fedtally.common.data.site_draft import SiteDraft, likely_meaning
from fedtally.common.data.spec import DataSettings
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
from tests.unit.common.data.tabular.samples import CLEAN

OWN = [
    ["Alter", "Dosis", "Raucher", "Befund"],
    ["40", "1500.5", "0", "MEL"],
    ["-1", "1000", "1.0", "1"],
    ["62.5", "", "9", "NA"],
    ["50", "0.25", "1", "None"],
    ["45", "2000", "0", "Zürich"],
]
MAP = """
[columns]
alter = "Age"
Dosis = "dose (µg)"
Raucher = "Smoker"
Befund = "Diagnosis"
[values.Age]
"-1" = ""
[values.Raucher]
0 = "None"
1 = "Pipe"
9 = ""
[labels]
mel = "Melanoma"
"""


def confirmed(draft):
    """Return a draft with the # taken from each line that suggests something."""
    return re.sub(r'^# (".*" = ".*")$', r"\1", draft, flags=re.MULTILINE)


def test_a_map_gives_the_clean_table(save, tmp_path):
    save("Export, ward 3\n" + as_text(OWN))
    save(MAP, "site.toml")
    assert_is_the_clean_table(tmp_path)
    assert check(tmp_path).draft == ""
    assert "the site.toml beside it is not read" in check(tmp_path / "site.csv").notes[0]


def test_names_and_labels_may_be_swapped_and_a_namesake_replaced(save, tmp_path):
    rows = changed(
        (0, 0, HEADER[1]), (0, 1, "Age"), (0, 2, "pipe"), (1, 3, "1"), (2, 3, "Melanoma")
    )
    save(as_text([*row, "Smoker"] for row in rows))
    columns = '[columns]\nAge = "Dose (µg)"\n"Dose (µg)" = "Age"\npipe = "Smoker"\n'
    save(columns + '[labels]\n1 = "Melanoma"\nMelanoma = 1', "site.toml")
    assert_is_the_clean_table(tmp_path)


def test_labels_leave_times_alone(save, tmp_path):
    save(as_text([[*HEADER, "days"], [*ROWS[0][:3], "2", "1"], [*ROWS[1][:3], "1", "2"]]))
    save("[labels]\n1 = 0\n2 = 1", "site.toml")
    survival = SPEC.model_copy(update={"task": "survival", "classes": (), "time_column": "days"})
    assert contents(tmp_path, survival)[1] == [[1, 1], [2, 0]]


def test_an_entry_for_a_column_that_is_not_there_is_noted(save, tmp_path):
    save(CLEAN)
    save('[values.Smokr]\n1 = "Pipe"', "site.toml")
    assert (
        "no column 'Smokr', which site.toml names under [values]. Did" in check(tmp_path).notes[0]
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[columns]\na = "Age"\nb = "age"', "names one column twice"),
        ('[labels]\n1 = "NA"\n"1.0" = "None"', "two meanings to one value"),
        ('[labels]\n1.5 = "NA"', "labels: 1: "),
    ],
)
def test_a_map_that_is_at_odds_with_itself(save, tmp_path, text, message):
    save(CLEAN)
    save(text, "site.toml")
    assert message in check(tmp_path).faults[0]


def test_a_draft_changes_nothing_until_it_is_confirmed(save, tmp_path):
    save(as_text(changed((0, 0, "age_years"), (0, 2, "Tabak"), (1, 3, "melanom"))))
    first = check(tmp_path)
    save(first.draft, "site.toml")
    assert check(tmp_path).faults == first.faults != []
    save(confirmed(first.draft), "site.toml")
    assert_is_the_clean_table(tmp_path)


def test_codes_and_foreign_names_are_listed_and_never_guessed(save):
    draft = check(save(as_text([HEADER, *OWN[1:]]))).draft
    assert '[values."Smoker"]\n# "0" =   # one of "None" and "Pipe"\n' in draft
    draft = check(save(as_text(OWN))).draft
    assert '# "Alter" =   # one of "Age", "Dose (µg)", "Smoker" and "Diagnosis"' in draft
    with pytest.raises(tomllib.TOMLDecodeError):
        tomllib.loads(draft.replace('\n# "', '\n"'))


@pytest.mark.parametrize(
    ("text", "known", "meaning"),
    [
        ("Female", ("F", "M"), "F"),
        ("m", ("female", "male"), "male"),
        ("1", ("No", "Yes"), "Yes"),
        ("2", ("No", "Yes"), None),
        ("1", ("10", "male"), None),
        ("ma", ("male", "married"), None),
    ],
)
def test_likely_meanings(text, known, meaning):
    assert likely_meaning(text, known) == meaning


def test_any_text_stays_text_in_a_draft():
    draw = random.Random(0)
    for _ in range(50):
        column, value = (
            "x" + "".join(draw.choices("\"\\'#=.[]\x1b\x7f\u202eü😀", k=8)) for _ in "cv"
        )
        draft = SiteDraft()
        draft.add_values(column, [value], [value + "s", "other"])
        assert tomllib.loads(confirmed(str(draft))) == {"values": {column: {value: value + "s"}}}
        assert str(draft).replace("\n", "").isprintable()


def test_labels_of_class_folders_and_of_an_archive(tmp_path):
    spec = DataSettings(classes=("benign", "malignant"), input="images", shape=(1, 2, 2))
    for name in ("B", "malign"):
        (tmp_path / "folders" / name).mkdir(parents=True)
        Image.new("L", (2, 2)).save(tmp_path / "folders" / name / "a.png")
    (tmp_path / "archive").mkdir()
    np.savez(tmp_path / "archive/a.npz", images=np.zeros((2, 2, 2)), labels=[["B"], ["malign"]])
    for site in (tmp_path / "folders", tmp_path / "archive"):
        (site / "site.toml").write_text(confirmed(check(site, spec).draft))
        assert contents(site, spec)[1] == [0, 1]


def test_codes_that_start_from_another_number_are_all_listed():
    draft = SiteDraft()
    draft.add_values("pain", ["0", "1", "2"], ["1", "2", "3"])
    draft.add_values("stage", ["1", "2", "3", "9"], ["1", "2", "3"])
    draft.add_labels(["1", "2"], ["0", "1"])
    assert re.findall(r'# "(.)" =   #', str(draft)) == ["0", "1", "2", "9", "1", "2"]


def test_a_missing_label_is_not_offered_a_class():
    draft = SiteDraft()
    draft.add_labels(["ill", "NULL", "Unknown"], ["ill", "well"])
    assert str(draft) == ""
