"""Sound labels are not blamed for faulty inputs, and a population that differs is no fault."""

import html
import re

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from fedtally.server.findings.messages import message_of
from fedtally.server.findings.words.person import YOU
from fedtally.server.results.schema import Finding
from fedtally.server.run.folder import RunFolder
from fedtally.server.verify.layout_3 import Layout3
from tests.support.consortium import Consortium, fedtally

pytestmark = pytest.mark.slow

RECIPE = {"training.rounds": 8, "training.teacher-epochs": 8, "amalgamation.min-steps": 5}


def patients(seed, count=400, age=50, wards=(0.4, 0.3, 0.3)):
    """Draw a table whose outcome follows from `marker`, and for a seventh from `salt`."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame({name: rng.normal(20, 4, count) for name in ("marker", "pulse", "salt")})
    table["age"] = rng.normal(age, 10, count)
    table["ward"] = rng.choice(["east", "north", "west"], count, p=wards)
    table["label"] = table["marker"] + 0.4 * (table["salt"] - 20) + rng.normal(0, 2, count)
    return table.round(1)


def shuffled(table):
    return table.assign(label=np.random.default_rng(0).permutation(table["label"]))


def run_on_tables(root, task, sites, *settings):
    made = Consortium(root)
    made.sites.mkdir()
    paths = {root / "validation.csv": patients(0, 600)}
    paths |= {made.sites / f"{name}.csv": table for name, table in sites.items()}
    for path, table in paths.items():
        classes = np.where(table["label"] > 20, "ill", "well")
        labelled = table.assign(label=classes) if task == "classification" else table
        labelled.to_csv(path, index=False)
    given = ("--validation", root / "validation.csv", "--task", task, *settings)
    assert fedtally("init", made.study, *given).exit_code == 0
    return made.run("--report-only", settings=RECIPE)


def text_of(run, page):
    return " ".join(html.unescape((run.path / page).read_text("utf-8")).split())


def codes_of(listed):
    return [seen["code"] for each in listed for seen in each["observations"]]


@pytest.fixture(scope="module", params=["classification", "regression"])
def run(request, tmp_path_factory):
    inverted = patients(8).assign(label=lambda table: 40 - table["label"])
    # Its patients are all less ill than their labels say, so only one label looks wrong.
    overcalled = shuffled(patients(10)).assign(marker=lambda table: table["marker"] - 1.5)
    sites = {name: patients(seed) for seed, name in enumerate(["ash", "beech", "cherry"], 1)} | {
        "older": patients(4, age=60, wards=(0.2, 0.1, 0.7)),
        "no-marker": patients(5).assign(marker=np.nan),
        "no-salt": patients(6).assign(salt=0),
        "no-salt-shuffled": shuffled(patients(7)).assign(salt=np.nan),
        "no-salt-inverted": inverted.assign(salt=np.nan),
        "no-salt-overcalled": overcalled.assign(salt=np.nan),
        "other-ward-codes": patients(9).replace({"ward": {"east": "E", "north": "N"}}),
    }
    return run_on_tables(tmp_path_factory.mktemp("inputs"), request.param, sites)


def test_only_a_column_that_carries_the_signal_excuses_labels(run):
    assert run.findings == {
        "no-marker": ["shift"],
        "no-salt": ["shift"],
        "no-salt-shuffled": ["label-noise", "shift"],
        "no-salt-overcalled": ["label-noise", "shift"],
        "no-salt-inverted": ["swapped-classes", "shift"],
        "other-ward-codes": ["shift"],
    }
    member = run.members["no-marker"]
    assert "'marker' is missing throughout" in member["findings"][0]["message"]
    assert (member["labels"], member["unchecked"]) == (None, ["labels"])
    assert re.search(r"could not be checked at [^.]*no-marker", text_of(run, "report.html"))
    assert "could not be checked" in text_of(run, member["statement"])


def test_unknown_codes_are_named_as_such(run):
    [finding] = run.members["other-ward-codes"]["findings"]
    assert "'ward' has codes that are unknown to the study in most" in finding["message"]


def test_a_population_that_differs_is_a_note_that_names_its_columns(run):
    [note] = run.members["older"]["notes"]
    assert codes_of([note]) == ["columns-differ", "shift-cost"]
    assert note["observations"][0]["parameters"]["columns"] == [
        {"column": "age", "is_higher": True, "size": 1},
        {"column": "ward", "category": "west", "is_higher": True, "size": 0.4},
    ]
    assert message_of(Finding(**note).observations, YOU) in text_of(run, "statements/older.html")
    assert [run.members[name]["notes"] for name in ("ash", "beech", "cherry")] == [[]] * 3


def test_a_statement_says_what_the_check_could_have_missed(run):
    labels = run.members["ash"]["labels"]
    said = "can't tell whether only some of the targets are wrong"
    if labels:
        said = f"could have missed wrong labels in up to {labels['could_miss']:.0%} of"
    assert said in text_of(run, "statements/ash.html")


def test_this_release_and_another_can_verify_it_all(run):
    assert fedtally("verify", run.path).exit_code == 0
    folder = RunFolder(run.path)
    figures = Layout3(folder.report(), folder.title()).figures_by_page(None)
    for page, expected in figures.items():
        assert expected.fault_in((run.path / page).read_text("utf-8")) is None


def test_version_1_sends_no_summary_of_the_columns_and_has_no_notes(tmp_path):
    sites = {"ash": patients(1), "older": patients(4, age=60)}
    run = run_on_tables(tmp_path, "classification", sites, "--set", "versions.findings=1")
    assert "column_shifts" not in (run.path / "evidence/minutes.json").read_text("utf-8")
    assert (run.findings, run.members["older"]["notes"]) == ({"older": ["shift"]}, [])


def test_images_that_decoding_has_ruined_are_named_in_place_of_their_labels(tmp_path):
    rng = np.random.default_rng(0)
    patterns = rng.random((3, 8, 8))

    def write(folder, white, dtype=np.uint8, slip=0):
        for index in range(120):
            pixels = white * (0.7 * patterns[index % 3] + 0.3 * rng.random((8, 8)))
            label = rng.integers(3) if slip else index % 3
            (folder / str(label)).mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels.astype(dtype)).save(folder / str(label) / f"{index}.png")

    made = Consortium(tmp_path)
    for folder in (tmp_path / "validation", made.sites / "ash", made.sites / "beech"):
        write(folder, 255)
    write(made.sites / "ten-bit", 1023, np.uint16)
    write(made.sites / "shuffled", 255, slip=1)
    fedtally("init", made.study, "--validation", tmp_path / "validation", "--model", "mlp")
    run = made.run("--report-only", settings=RECIPE)
    assert run.findings == {"ten-bit": ["shift"], "shuffled": ["label-noise"]}
    [finding] = run.members["ten-bit"]["findings"]
    assert finding["message"].startswith("Many of its images are nearly black")
    assert "its labels could not be checked" in finding["message"]
    assert fedtally("verify", run.path).exit_code == 0
