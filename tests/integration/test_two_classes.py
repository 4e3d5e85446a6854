"""Two classes, often lopsided, as in most clinical and fraud data."""

import pytest

from tests.support.stored import stored_report
from tests.support.town import report_of
from tests.support.two_classes import cases, clinics

pytestmark = pytest.mark.patient


@pytest.mark.slow
@pytest.mark.parametrize("draw", [0, 10])
def test_sound_members_train_together_and_a_flipped_one_is_left_out(tmp_path, draw):
    sound = {name: cases(200, seed) for seed, name in enumerate("abcd", draw + 1)}
    made = clinics(tmp_path, cases(400, draw), **sound, flipped=cases(200, 9, flipped=1))
    by_forecast = report_of(made, out="forecast").report["groups"]
    assert by_forecast[-1]["members"] == ["flipped"]
    assert len(by_forecast[0]["members"]) >= 3  # a fourth adds less than chance does
    run = report_of(made, settings={"groups.benefit": "quality"})
    assert [group["members"] for group in run.report["groups"]] == [list("abcd"), ["flipped"]]
    assert run.findings == {"flipped": ["swapped-classes"]}


def test_slips_that_swamp_a_small_class_are_noise_and_are_counted_by_example(tmp_path):
    run = stored_report("noise-in-a-small-class", tmp_path)
    assert run.findings == {"noisy": ["label-noise"]}
    assert run.members["noisy"]["labels"]["wrong"] == pytest.approx(0.2, abs=0.05)
    assert "always answering well is right" in (run.path / "report.html").read_text()


def test_labels_that_were_not_checked_are_not_called_sound(tmp_path):
    assert stored_report("too-few-to-check-labels", tmp_path).findings == {}
