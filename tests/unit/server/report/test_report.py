"""report.json, the tables and the verdict, for members with odd names."""

import numpy as np
import pytest

from fedtally.common.util.wording import listing
from fedtally.server.report.answers import answers_in_full
from fedtally.server.report.page import render_page
from fedtally.server.report.verdict import Verdict
from fedtally.server.results.schema import Report
from fedtally.server.valuation.shapley.exact import exact_shapley
from tests.support.consortium import Run, read_csv
from tests.support.odd import ODD_NAMES, odd_consortium
from tests.support.stored import stored_report


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return stored_report("odd-names", tmp_path_factory.mktemp("report"))


def answers(report):
    return answers_in_full(Report.model_validate(report))


def verdict(report):
    return Verdict.of(Report.model_validate(report))


def warning(report):
    assert verdict(report).headline == "Don't pay by these shares"
    return " ".join(verdict(report).reasons)


def test_report_json_keeps_the_contract(run):
    assert (run.report["schema_version"], run.report["method"]) == (1, "forecast")
    for member in run.report["members"]:
        assert {"name", "status", "examples", "value", "share", "interval", "findings"} <= set(
            member
        )
    grouped = sorted(name for group in run.report["groups"] for name in group["members"])
    assert grouped == sorted(set(run.members) - {"raises"})
    [finding] = run.members["narrow"]["findings"]
    assert (finding["kind"], finding["classes"]) == ("missing-classes", ["@two", "{{ three }}"])


def test_the_values_can_be_recomputed_from_coalitions_csv(run):
    rows = read_csv(run.path / "coalitions.csv")
    *names, last = rows[0]
    scores = {tuple(row[name] == "1" for name in names): float(row["score"]) for row in rows}
    assert (last, len(scores)) == ("score", 2**11)
    values = exact_shapley(
        lambda inside: np.array([scores[tuple(row)] for row in inside]), 11
    ).values
    assert values == pytest.approx([run.members[name.removeprefix("'")]["value"] for name in names])


def test_names_stay_text_in_json_cells_and_the_terminal(tmp_path):
    result = odd_consortium(tmp_path).attempt(settings={"training.groups": "each"})
    assert result.stderr.count("This run changes the study's rules") == 1
    run, terminal = Run(tmp_path / "run"), result.stdout
    cells = {row["name"]: row["share"] for row in read_csv(run.path / "contributions.csv")}
    for name in ODD_NAMES:
        assert float(cells[f"'{name}" if name.startswith("=") else name]) == run.shares[name]
        assert f"\n {name}  " in terminal
    assert "'=SUM(A1)" in read_csv(run.path / "coalitions.csv")[0]
    assert len(list(run.path.glob("evidence/teachers/*.safetensors"))) == 11


def test_the_verdict_names_who_it_should(run):
    said = answers(run.report)
    best = max(set(run.shares) - {"raises"}, key=run.shares.get)
    assert verdict(run.report).rows[0].name == best
    assert said["Whose data needs a look?"].startswith(
        "Classes look swapped at wrong. Some classes are missing at narrow."
    )
    assert "wrong" in said["Who should train together?"].partition("No group takes in")[2]
    assert "Have wrong check the data, and raises reconnect" in verdict(run.report).steps[-1]
    assert said["Who was not scored?"].startswith("raises is absent")
    assert "can't be told apart" in said["How sure is this?"]
    assert "validation examples would narrow the ranges" in said["How sure is this?"]
    assert "Don't rely" not in said["How sure is this?"]


def test_a_negative_value_alone_is_not_blamed_on_labels(run):
    report = run.report
    for member in report["members"]:
        member["findings"] = []
    said = answers(report)["Whose data needs a look?"]
    assert "wrong lowers the score" in said
    assert "can be chance" in said


def test_a_report_by_space_states_its_limits(run):
    report = run.report
    report["method"], report["scoring"]["utility"] = "space", "logistic"
    assert "from 20 to 90 examples" in answers(report)["How sure is this?"]
    assert "with only 3 classes" in answers(report)["How sure is this?"]


def test_the_verdict_says_where_the_methods_disagree(run):
    report = run.report
    for member in report["members"]:
        member["space_share"] = member["forecast_share"]
    assert answers(report)["Do the methods agree?"].startswith("Yes.")
    [beech] = [member for member in report["members"] if member["name"] == "beech"]
    beech["space_share"], beech["forecast_share"] = 0.1, 0.3
    assert answers(report)["Do the methods agree?"].startswith(
        "Not on beech. SPACE gives beech 10.0% and the forecast 30.0%: SPACE barely counts how much"
    )


def test_the_verdict_warns_when_the_model_learned_nothing(run):
    report = run.report
    report["scoring"]["score_together"] = 0.35
    for member in report["members"]:
        member["score_alone"] = 0.3
    assert "Don't rely on these shares" in warning(report)


def test_a_model_of_a_rare_class_is_not_called_guessing_for_its_accuracy(run):
    report = run.report
    report["validation_counts"] = [93, 4, 3]
    report["scoring"]["score_together"] = 0.93
    for member in report["members"]:
        member["score_alone"] = 0.93
    said = warning(report)
    assert f"no better than always answering {report['classes'][0]}" in said
    assert (said.count("valuation.metric=auroc"), "guessing" in said) == (1, False)


def test_a_starting_model_that_nobody_improves_on_is_warned_of(run):
    report = run.report
    report["rules"]["valuation.baseline"] = "no-data"
    report["against_chance"] |= {"score": 0.889, "baseline": 0.888, "gain_p_value": 0.9}
    assert "reaches 88.9%, and 88.8% needs no member's data" in warning(report)


def test_the_pages_describe_and_vouch_for_only_the_forecast_that_ran(run):
    report = run.report
    report["members"][0] |= {"space_share": 0.9, "forecast_share": 0.1}
    of_surrogate = ("summed up each of its classes", "In trials, the forecast")
    page = render_page(Report.model_validate(report), None)
    assert all(phrase in page for phrase in of_surrogate)
    report["scoring"]["class_accuracy"] = None
    page = render_page(Report.model_validate(report), None)
    assert not any(phrase in page for phrase in of_surrogate)
    assert "models' predictions for the validation set" in page


def test_when_every_class_is_withheld_only_the_forecast_gives_shares(consortium):
    secretive = {"privacy.min-class-size": 1000, "training.weights": "static"}
    assert all(consortium.run(out="forecast", settings=secretive).shares.values())
    run = consortium.run(settings=secretive | {"valuation.method": "space"})
    assert set(run.shares.values()) == {0}
    assert "nobody has a share" in verdict(run.report).leader
    assert run.history[0]["weights"]["ash"] == pytest.approx(60 / 195)


def test_the_page_gains_its_curve_when_training_ends(consortium):
    page = consortium.run("--report-only").path / "report.html"
    assert "Accuracy on the test set" not in page.read_text()
    consortium.run("--resume")
    assert "Accuracy, test set</text>" in page.read_text()


def test_lists_read_as_prose():
    lists = [listing(list("abcd")[:n], most=3) for n in (1, 2, 3, 4)]
    assert lists == ["a", "a and b", "a, b and c", "a, b and 2 others"]
