"""Two classes, often lopsided, as in most clinical and fraud data."""

import numpy as np
import pytest

from tests.support.consortium import Consortium, fedtally
from tests.support.town import report_of

pytestmark = pytest.mark.patient


def cases(count, seed, ill=0.5, flipped=0.0, apart=0.5):
    rng = np.random.default_rng(seed)
    truth = rng.random(count) < ill
    features = rng.normal(size=(count, 12)) + apart * truth[:, None]
    labels = np.where(truth ^ (rng.random(count) < flipped), "ill", "well")
    return {"features": features.astype(np.float32), "labels": labels}


def clinics(root, validation, **members):
    made = Consortium(root)
    made.sites.mkdir()
    np.savez(root / "validation.npz", **validation)
    for name, data in members.items():
        made.add(name, **data)
    assert fedtally("init", made.study, "--validation", root / "validation.npz").exit_code == 0
    return made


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
    lopsided = {"ill": 0.1, "apart": 1}
    sound = {name: cases(500, seed, **lopsided) for seed, name in enumerate("ab", 1)}
    noisy = cases(1000, 3, flipped=0.2, **lopsided)
    run = report_of(clinics(tmp_path, cases(1000, 0, **lopsided), **sound, noisy=noisy))
    assert run.findings == {"noisy": ["label-noise"]}
    assert run.members["noisy"]["labels"]["wrong"] == pytest.approx(0.2, abs=0.05)
    assert "always answering well is right" in (run.path / "report.html").read_text()


def test_labels_that_were_not_checked_are_not_called_sound(tmp_path):
    made = clinics(tmp_path, cases(24, 0), a=cases(200, 1), flipped=cases(200, 2, flipped=1))
    assert report_of(made).findings == {}
