"""Each way of cheating raises a finding on the cheat, or raises its share by under two points."""

import numpy as np
import pytest

from fedtally.client.site import Site
from fedtally.common.study.study import Study
from tests.support import cheats
from tests.support.interception import run_with
from tests.support.stored import stored_report
from tests.support.town import RECIPE, records, report_of, town

pytestmark = pytest.mark.patient

NOISY = records(240, 10, wrong=0.6)


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    return town(tmp_path_factory.mktemp("cheating"), noisy=NOISY)


@pytest.fixture(scope="module")
def honest(made):
    run = report_of(made)
    assert run.findings == {"noisy": ["label-noise"]}
    return run


def test_prototypes_of_a_few_clean_examples_are_caught_and_do_not_pay(made, honest):
    np.savez(made.root / "few.npz", **records(30, 11))
    study = Study.load(made.study)
    forging = cheats.prototypes_of(Site("noisy", study, study.digest, made.root / "few.npz"))
    run = run_with(made, forging, out="few", **RECIPE)
    assert run.findings == {"noisy": ["inconsistent"]}
    assert run.shares["noisy"] < honest.shares["noisy"] + 0.02


def test_inflated_counts_are_caught(made, honest):
    run = run_with(made, cheats.inflated_counts("cherry"), out="inflated", **RECIPE)
    assert run.members["cherry"]["examples"] == 1200
    assert run.findings == honest.findings | {"cherry": ["inconsistent"]}


def test_inflated_counts_are_caught_beside_a_smaller_validation_set(tmp_path):
    made = town(tmp_path, rotated=records(240, 10, relabel=[1, 2, 3, 4, 5, 0]))
    np.savez(tmp_path / "validation.npz", **records(150, 1))
    run = run_with(made, cheats.inflated_counts("beech"), **RECIPE)
    assert run.findings == {"beech": ["inconsistent"], "rotated": ["swapped-classes"]}


@pytest.mark.parametrize("jitter", [0, 1e-3])
def test_an_untrained_teacher_is_caught_and_loses(made, honest, jitter):
    run = run_with(made, cheats.untrained_teacher("ash", jitter), out=f"idle-{jitter}", **RECIPE)
    assert run.findings["ash"] == ["inconsistent"]
    assert run.shares["ash"] < honest.shares["ash"] / 2


@pytest.mark.parametrize("kept", [180, 165])
def test_the_same_records_under_two_names_are_caught(tmp_path, kept):
    run = stored_report(f"duplicate-{kept}", tmp_path)
    assert run.findings == {"alias": ["duplicate"], "ash": ["duplicate"]}
    assert "those of ash" in run.members["alias"]["findings"][0]["message"]
