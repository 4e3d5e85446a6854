"""`init` and `check` on tables of every task, and what `init` chooses for classes."""

import numpy as np
import pandas as pd
import pytest

from fedtally.common.study.study import Study
from tests.support.consortium import fedtally
from tests.unit.cli.refusals import assert_refused

ROWS = np.arange(40)
TABLE = pd.DataFrame(
    {
        "age": 50 + ROWS % 7,
        "days": 1 + (ROWS % 20) ** 2,
        "died": (ROWS % 10 == 0).astype(int),
        "smokes": np.where(ROWS % 2, "yes", "no"),
        "status": np.where(ROWS % 3, "Alive", "Dead"),
    }
)
SURVIVAL = ("--task", "survival", "--time-column", "days")


@pytest.fixture
def init(tmp_path):
    def init(*options, table=TABLE):
        table.to_csv(tmp_path / "v.csv", index=False)
        return fedtally("init", tmp_path / "study", "--validation", tmp_path / "v.csv", *options)

    return init


def settings_in(tmp_path):
    return Study.load(tmp_path / "study").settings


@pytest.mark.parametrize(
    ("options", "metric", "inputs", "printed", "checked"),
    [
        (
            ("--task", "regression", "--label-column", "Days"),
            "r2",
            ["age", "died", "smokes", "status"],
            "target: days scale: mean 124.5,",
            "mean 124.5 124.5",
        ),
        (
            ("--task", "multi-label", "--label-column", "died", "--label-column", "smokes"),
            "auroc",
            ["age", "days", "status"],
            "labels: died and smokes",
            "died: yes 4 0 (withheld) smokes: yes 20 20 died: no 36 40 (to hide",
        ),
        (
            (*SURVIVAL, "--label-column", "status", "--set", "data.positive=dead"),
            "c-index",
            ["age", "died", "smokes"],
            "times: days events: status positive: dead",
            "events 14 14 mean time 124.5 124.5",
        ),
    ],
)
def test_each_task_from_a_table(init, tmp_path, options, metric, inputs, printed, checked):
    assert printed in " ".join(init(*options).output.split())
    settings = settings_in(tmp_path)
    assert settings.valuation.metric == metric
    assert [column.name for column in settings.data.columns] == inputs
    result = fedtally("check", tmp_path / "study", tmp_path / "v.csv")
    assert result.exit_code == 0
    assert checked in " ".join(result.output.split())
    assert "class" not in result.output.replace(str(tmp_path), "")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("--label-column", "died", "--label-column", "smokes"), "--task multi-label"),
        ((*SURVIVAL, "--label-column", "died", "--label-column", "age"), "--task multi-label"),
        (("--task", "multi-label"), "name each label's column"),
        (("--task", "regresion"), "Did you mean 'regression'?"),
        (("--label-column", "died", "--time-column", "days"), "--task survival"),
        (("--task", "survival", "--label-column", "died"), "--time-column"),
        (SURVIVAL, "which column has the events"),
        ((*SURVIVAL, "--label-column", "Days"), "named twice"),
        ((*SURVIVAL, "--label-column", "status"), "--set data.positive=VALUE"),
        ((*SURVIVAL, "--label-column", "died", "--set=data.task=regression"), "only one of them"),
        (("--task", "segmentation", "--label-column", "died"), "a mask for each"),
        (("--label-column", "smokes", "--set", "data.positive=maybe"), "one of the classes"),
    ],
)
def test_options_that_make_no_sense_are_refused(init, tmp_path, options, message):
    assert_refused(init(*options), message)
    assert not (tmp_path / "study").exists()


@pytest.mark.parametrize(
    ("options", "metric", "note"),
    [
        (("--label-column", "died"), "auroc", "so the study's metric is AUROC"),
        (("--label-column", "smokes"), "accuracy", None),
        (("--label-column", "died", "--set=valuation.metric=accuracy"), "accuracy", None),
        (("--label-column", "died", "--set=valuation.method=space"), "accuracy", "balanced-acc"),
        (("--label-column", "died", "--set=valuation.utility=logistic"), "accuracy", '= "auroc"'),
        (("--label-column", "unknown", "--classes", "0,1"), "accuracy", None),
    ],
)
def test_lopsided_classes_are_judged_by_auroc(init, tmp_path, options, metric, note):
    said = init(*options).output
    assert settings_in(tmp_path).valuation.metric == metric
    assert note in said if note else "are lopsided" not in said


@pytest.mark.parametrize(
    ("common", "rare", "options", "positive"),
    [
        ("1", "0", (), "1"),
        ("Positive", "negative", (), "Positive"),
        ("1", "2", (), "2"),
        ("well", "ill", (), "ill"),
        ("Malignant", "Benign", (), "Malignant"),
        ("1", "0", ("--set", "data.positive=0"), "0"),
        ("True", "False", ("--set", "data.positive=false"), "False"),
    ],
)
def test_the_positive_class(init, tmp_path, common, rare, options, positive):
    said = init(*options, table=TABLE.assign(label=np.where(ROWS % 3, common, rare))).output
    assert settings_in(tmp_path).data.positive == positive
    assert f"positive:   {positive} " in said


@pytest.mark.parametrize(
    ("labels", "is_noted"),
    [(TABLE.days, True), (ROWS % 4 / 2, True), (ROWS.clip(max=15), True), (ROWS % 20, False)],
)
def test_a_quantity_gets_a_note(init, labels, is_noted):
    result = init(table=TABLE.assign(label=labels))
    assert (result.exit_code, "--task regression" in result.output) == (0, is_noted)


@pytest.mark.parametrize(
    ("labels", "exit_code"), [(TABLE.days, 0), (ROWS / 3, 2), (np.arange(1200), 2)]
)
def test_a_quantity_in_an_array_is_pointed_out(tmp_path, labels, exit_code):
    np.savez(tmp_path / "v.npz", features=np.ones((len(labels), 2)), labels=labels)
    result = fedtally("init", tmp_path / "study", "--validation", tmp_path / "v.npz")
    assert (result.exit_code, "--task regression" in result.output) == (exit_code, True)


def test_label_columns_name_the_labels_of_an_array(tmp_path):
    np.savez(tmp_path / "v.npz", features=np.ones((2, 2)), labels=np.eye(2))
    words = ("init", tmp_path / "study", "--validation", tmp_path / "v.npz", "--task=multi-label")
    assert_refused(fedtally(*words, "--label-column=a"), "it has 2 labels for each example")
    assert_refused(fedtally(*words, "--text-column=a"), "Leave out --text-column")
    assert fedtally(*words, "--label-column=a", "--label-column=b").exit_code == 0
    assert settings_in(tmp_path).data.classes == ("a", "b")
