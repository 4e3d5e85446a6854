"""What the report finds in members' data."""

import html
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedtally.common.data.spec import DataSettings
from fedtally.common.protocol.requests import Profile
from fedtally.common.study.settings import Settings
from fedtally.common.util.arrays import convex_mix
from fedtally.server.findings.counts import count_findings, rare_class_mask
from fedtally.server.findings.messages import message_of
from fedtally.server.findings.words.person import YOU
from fedtally.server.results.schema import Finding
from tests.support.consortium import blobs
from tests.support.stored import stored_report
from tests.support.town import CLASSES, records


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return stored_report("each-fault", tmp_path_factory.mktemp("findings"))


def only_finding(run, name):
    [finding] = run.members[name]["findings"]
    return finding


def test_each_fault_is_found_and_nothing_else(run):
    assert run.findings == {
        "noisy": ["label-noise"],
        "swapped": ["swapped-classes"],
        "confused": ["label-noise"],
        "narrow": ["missing-classes"],
        "small": ["few-examples"],
    }


def test_a_mild_shift_is_a_note_and_stays_off_the_first_screen(run):
    assert [name for name, member in run.members.items() if member["notes"]] == ["shifted"]
    [note] = run.members["shifted"]["notes"]
    assert [seen["code"] for seen in note["observations"]] == ["population-differs", "shift-cost"]
    page = html.unescape((run.path / "report.html").read_text("utf-8"))
    statement = html.unescape((run.path / "statements/shifted.html").read_text("utf-8"))
    assert note["message"] in page
    assert message_of(Finding(**note).observations, YOU) in statement
    assert "No fault was found." in statement
    assert not re.search(r"look\?</dt>\s*<dd>[^<]*shifted", page)
    assert "shifted" not in page[page.index('id="broken"') : page.index('class="questions"')]


def test_findings_name_the_classes_and_give_the_evidence(run):
    assert only_finding(run, "swapped")["classes"] == ["cow", "eel"]
    assert "of the examples labelled cow look like eel" in only_finding(run, "swapped")["message"]
    assert only_finding(run, "narrow")["classes"] == ["doe", "eel", "fox"]
    assert "no fault" in only_finding(run, "small")["message"]
    confused = only_finding(run, "confused")  # 100 of its 250 bees are foxes
    assert confused["classes"] == ["bee"]
    assert re.match(
        "About (35|40|45)% of the examples labelled bee look like fox", confused["message"]
    )


def test_the_estimated_confusion_is_near_the_true_one(run):
    labels = {name: member["labels"] for name, member in run.members.items()}
    wrong = np.mean(records(300, 10, wrong=0.4)["labels"] != records(300, 10)["labels"])
    assert labels["noisy"]["wrong"] == pytest.approx(wrong, abs=2 * labels["noisy"]["error"])
    assert labels["swapped"]["confusion"]["cow"]["eel"] > 0.85
    assert set(labels["narrow"]["confusion"]) == {"ant", "bee", "cow"}
    for name in ("ash", "beech", "cherry", "small"):
        assert min(labels[name]["confusion"][label][label] for label in CLASSES) > 0.8


def test_the_holder_of_a_rare_class_is_told_that_it_matters(tmp_path):
    run = stored_report("rare-class", tmp_path)
    assert [member["rare_classes"] for member in run.members.values()] == [[], [], [], ["fox"]]
    assert "It matters for fox." in (run.path / "report.html").read_text()
    assert max(run.shares, key=run.shares.get) == "holder"


def test_a_class_is_rare_when_few_hold_it_or_one_holds_most():
    counts = np.array([[50, 30, 90], [50, 0, 10], [50, 0, 10], [50, 0, 10]])
    assert (
        rare_class_mask(counts, counts.sum(axis=1)).tolist()
        == [[False, True, False]] + [[False] * 3] * 3
    )
    assert not rare_class_mask(np.array([[900, 900], [100, 100]]), np.array([1800, 200])).any()
    assert not rare_class_mask(np.array([[0, 96], [13, 87]]), np.array([100, 100])).any()


def test_one_stray_example_does_not_hide_missing_classes():
    settings = Settings(data=DataSettings(classes=tuple("abcde"), input="features", shape=(1,)))
    [stray] = count_findings(Profile(examples=201, counts=(100, 100, 0, 0, 0)), settings, [9] * 5)
    assert (stray.kind, stray.classes) == ("missing-classes", ("c", "d", "e"))
    [small] = count_findings(Profile(examples=20, counts=(5, 6, 0, 0, 0)), settings, [9] * 5)
    assert small.kind == "few-examples"


def test_a_site_with_its_own_min_class_size_is_not_called_small():
    settings = Settings(data=DataSettings(classes=("a", "b"), input="features", shape=(1,)))
    [finding] = count_findings(Profile(examples=340, counts=(300, 0)), settings, [9, 9])
    assert "40 of its examples are taken on trust" in finding.message


def test_a_site_is_nearly_all_one_class_only_against_the_validation_set():
    settings = Settings(data=DataSettings(classes=("a", "b"), input="features", shape=(1,)))
    profile = Profile(examples=200, counts=(190, 10))
    [finding] = count_findings(profile, settings, [50, 50])
    assert (finding.kind, finding.classes) == ("missing-classes", ("b",))
    assert "95% of its examples are a, against 50%" in finding.message
    assert not list(count_findings(profile, settings, [93, 7]))


@given(st.integers(0, 10**6), st.integers(2, 6))
def test_a_mix_of_class_means_is_recovered(seed, classes):
    rng = np.random.default_rng(seed)
    corners, mix = rng.normal(size=(classes, 8)), rng.dirichlet(np.ones(classes))
    assert convex_mix(corners, mix @ corners) == pytest.approx(mix, abs=1e-8)


def test_a_point_outside_the_class_means_goes_to_the_nearest_edge():
    corners = np.array([[0.0, 0], [4, 0], [0, 4]])
    assert convex_mix(corners, np.array([1.0, -3])) == pytest.approx([0.75, 0.25, 0])


@pytest.mark.parametrize("labelled", [True, False])
def test_a_validation_set_of_one_example_a_class_accuses_nobody(consortium, labelled):
    np.savez(consortium.root / "validation.npz", **blobs(3, 1))
    run = consortium.run(settings={"data.validation-labels": str(labelled).lower()})
    assert run.findings == {}
    assert "Labels could not be checked" in (run.path / "report.html").read_text()


def test_a_model_whose_features_are_dead_still_gets_a_report(consortium):
    consortium.write_task(
        "from torch import nn\n"
        "def net():\n"
        "    return nn.Sequential(nn.Linear(6, 4), nn.Threshold(1e9, 0), nn.Linear(4, 3))\n"
    )
    result = consortium.attempt()
    assert result.exit_code == 0, result.output
    assert "Don't rely on these shares" in " ".join(result.stdout.split())
    assert "wrong labels" not in result.stdout
