"""A validation set without labels."""

import numpy as np
import pytest
from PIL import Image
from safetensors.numpy import load_file

from fedtally.common.study.study import Study
from tests.support.consortium import fedtally
from tests.support.town import CLASSES, RECIPE, records, town


@pytest.mark.slow
def test_a_study_without_labels_ranks_members_and_says_what_that_costs(tmp_path):
    made = town(tmp_path, noisy=records(240, 10, wrong=0.7))
    labelled = made.run("--report-only", out="labelled", settings=RECIPE)
    np.savez(tmp_path / "validation.npz", features=records(900, 1)["features"])
    (made.study / "study.toml").unlink()
    init = ("init", made.study, "--validation", tmp_path / "validation.npz", "--model", "task:net")
    refused = fedtally(*init)
    assert (refused.exit_code, "--classes" in refused.output) == (2, True)
    assert fedtally(*init, "--classes", ", ".join(CLASSES)).exit_code == 0

    run = made.run(settings=RECIPE | {"training.weights": "dynamic"})
    assert run.shares == pytest.approx(labelled.shares, abs=0.03)
    assert run.findings == {}
    assert np.ptp(run.members["ash"]["interval"]) > np.ptp(labelled.members["ash"]["interval"])
    page = (run.path / "report.html").read_text()
    assert "The validation set has no labels" in page
    assert "That is against guessed labels" in page


def test_confident_members_with_few_classes_do_not_take_over_the_guessed_labels(tmp_path):
    narrow = {f"narrow-{k}": records(400, 10 + k, classes=(0, k)) for k in (1, 2)}
    made = town(tmp_path, **narrow)
    run = made.run("--report-only", settings=RECIPE | {"data.validation-labels": "false"})
    guessed = load_file(run.path / "evidence/arrays.safetensors")["validation-labels"]
    assert np.mean(CLASSES[guessed] == records(900, 1)["labels"]) > 0.9


def test_a_flat_folder_of_images_takes_its_classes_from_the_test_set(tmp_path):
    for name in ("loose/1.png", "loose/2.png", "test/cat/1.png", "test/dog/1.png"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (8, 8)).save(tmp_path / name)
    data = ("--validation", tmp_path / "loose", "--test", tmp_path / "test")
    assert "has no labels" in fedtally("init", tmp_path / "study", *data).output
    study = Study.load(tmp_path / "study")
    assert study.settings.data.classes == ("cat", "dog")
    assert (len(study.validation_set()), study.validation_set().labelled) == (2, False)
