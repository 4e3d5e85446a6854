"""`fedtally init`."""

import tomllib

import numpy as np
import pytest

from tests.support.consortium import blobs, fedtally
from tests.unit.cli.refusals import assert_refused


def test_init_keeps_what_is_there_and_a_study_can_move_with_its_data(consortium, tmp_path):
    written = tomllib.loads((consortium.study / "study.toml").read_text())
    assert {key: value for key, value in written["data"].items() if value} == {
        "task": "classification",
        "classes": ["0", "1", "2"],
        "target-deviation": 1.0,
        "input": "features",
        "shape": [6],
        "validation": "../validation.npz",
        "validation-labels": True,
        "test": "../test.npz",
    }
    init = ("init", consortium.study, "--validation", tmp_path / "validation.npz")
    assert_refused(fedtally(*init), "it exists")
    task = (consortium.study / "task.py").read_text()
    (consortium.study / "study.toml").unlink()
    assert fedtally(*init).exit_code == 0
    assert (consortium.study / "task.py").read_text() == task


@pytest.mark.parametrize(
    ("classes", "options", "message"),
    [
        ((1,), [], "needs 2 to 1,000 classes"),
        ((0, 1), ["--model", "cnn"], "takes images"),
        ((0, 1), ["--model", "vgg"], "--model: model.name can't be"),
        ((0, 1), ["--model", "task:net"], "task.py: missing"),
        ((0, 1), ["--test", "nowhere.npz"], "no such file"),
    ],
)
def test_a_refused_init_writes_nothing(tmp_path, classes, options, message):
    np.savez(tmp_path / "v.npz", **blobs(9, 0, classes))
    assert_refused(
        fedtally("init", tmp_path / "s", "--validation", tmp_path / "v.npz", *options), message
    )
    assert not (tmp_path / "s").exists()
