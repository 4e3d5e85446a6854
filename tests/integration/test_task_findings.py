"""Faults in the targets of every task, from real teachers to a report that verifies."""

import numpy as np
import pytest

from tests.support.consortium import fedtally
from tests.support.task_studies import DRAWS, shuffled, task_consortium

pytestmark = [pytest.mark.patient, pytest.mark.slow]


def off_centre(data):
    """Move every other disc to the corners, or any disc's mask would be half right for the rest."""
    for array in data.values():
        array[::2] = np.roll(array[::2], (6, 6), axis=(1, 2))
    return data


@pytest.mark.parametrize("task", DRAWS)
def test_shuffled_targets_are_found_and_the_run_verifies(tmp_path, task):
    made = task_consortium(tmp_path, task)
    data = DRAWS[task](240, 9)
    made.add("shuffled", **shuffled(off_centre(data) if task == "segmentation" else data))
    run = made.run("--report-only", settings={"training.teacher-epochs": 20})
    assert run.report["labels_checked"]
    assert run.findings == {"shuffled": ["label-noise"]}
    assert fedtally("verify", run.path).exit_code == 0
