"""A study's model files: saved models, and the model that it starts from."""

import numpy as np
import pandas as pd
import pytest

from fedtally.api.in_memory import in_memory_study
from fedtally.common.data.examples import Hints
from fedtally.common.model.file import model_file
from fedtally.common.model.task import load_task
from fedtally.common.study.study import Study
from tests.support.consortium import TASK, blobs, fedtally
from tests.unit.cli.refusals import assert_refused

ROWS = np.arange(30)
OLD = pd.DataFrame({"age": 40 + ROWS % 9, "ward": [*"abc"] * 10, "label": ROWS % 7 * 1.5})
NEW = pd.DataFrame({"ward": [*"bc"] * 15, "age": 70 + ROWS % 4, "dose": ROWS % 3, "label": ROWS})
REGRESSION = ("--task", "regression")


def init(root, name, table, *options):
    table.to_csv(root / f"{name}.csv", index=False)
    return fedtally("init", root / name, "--validation", root / f"{name}.csv", *options)


@pytest.fixture
def start(tmp_path):
    init(tmp_path, "old", OLD, *REGRESSION, "--model", "linear")
    study = Study.load(tmp_path / "old")
    weights = load_task(study).initial_weights(0, study.validation_set())
    (tmp_path / "trained.safetensors").write_bytes(model_file(weights, study.settings))
    return tmp_path / "trained.safetensors"


def test_a_starting_model_is_copied_in_and_fixes_the_encoding(tmp_path, start):
    said = init(tmp_path, "new", NEW, *REGRESSION, f"--set=model.start={start}").output
    assert "is copied into the study as trained.safetensors" in said
    assert "That leaves out 'dose'" in said
    old, new = Study.load(tmp_path / "old"), Study.load(tmp_path / "new")
    assert (new.files, new.settings.model.name) == (("trained.safetensors",), "linear")
    assert new.settings.data.target_mean == pytest.approx(OLD.label.mean())
    as_trained = old.read(tmp_path / "new.csv").inputs(ROWS)
    np.testing.assert_array_equal(new.validation_set().inputs(ROWS), as_trained)
    with (new.folder / "trained.safetensors").open("ab") as file:
        file.write(b" ")
    assert Study.load(new.folder).digest != new.digest


def test_a_study_in_memory_starts_from_a_file_anywhere(tmp_path, start):
    study = in_memory_study(NEW, None, None, {"model.start": start}, Hints(task="regression"))
    assert study.settings.data.columns == Study.load(tmp_path / "old").settings.data.columns
    assert load_task(study).start


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        (NEW, (), "Give --task regression"),
        (NEW.drop(columns="age"), REGRESSION, "no column 'age'"),
        (NEW, (*REGRESSION, "--model=mlp"), "doesn't fit the model"),
        (NEW, (*REGRESSION, "--set=model.start=nowhere"), "no such file"),
    ],
)
def test_a_refused_start_leaves_nothing_behind(tmp_path, start, table, options, message):
    assert_refused(init(tmp_path, "new", table, f"--set=model.start={start}", *options), message)
    assert not (tmp_path / "new").exists()


def test_a_saved_model_that_the_task_names_is_listed_whole(tmp_path):
    folder = tmp_path / "study"
    for name in ("bert/config.json", "bert/model.safetensors", "bert/.cache/x", "other/a.bin"):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(name)
    (folder / "task.py").write_text(TASK + 'SAVED = "./bert"\n')
    np.savez(tmp_path / "v.npz", **blobs(9, 0))
    fedtally("init", folder, "--validation", tmp_path / "v.npz", "--model", "task:net")
    study = Study.load(folder)
    assert study.files == ("bert/config.json", "bert/model.safetensors")
    (folder / "bert/config.json").write_text("{}")
    assert Study.load(folder).digest != study.digest

    (folder / "study.toml").unlink()
    inside = (tmp_path / "v.npz").rename(folder / "bert/v.npz")
    assert_refused(fedtally("init", folder, "--validation", inside), "every member would get")
