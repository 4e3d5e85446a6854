"""A trained model's answers, for each task."""

import numpy as np
import pytest
import torch
from scipy.special import expit, softmax

from fedtally import InputError, load_model
from fedtally.common.model.file import model_file
from fedtally.common.model.task import load_task
from fedtally.common.study.study import Study
from tests.support.task_studies import task_consortium

pytestmark = pytest.mark.patient


def loaded(tmp_path, task):
    """Return a study's initial model as a user loads it, its test set, and its outputs there."""
    made = task_consortium(tmp_path, task)
    study = Study.load(made.study)
    weights = load_task(study).initial_weights(0, study.validation_set())
    (tmp_path / "model").write_bytes(model_file(weights, study.settings))
    model = load_model(tmp_path / "model", study=made.study)
    data = tmp_path / "test.npz"
    device = next(model.module.parameters()).device
    outputs = model.module(torch.tensor(model.inputs(data), device=device))
    return model, data, outputs.detach().cpu().numpy()


def test_regression_answers_in_the_targets_unit_and_has_no_probabilities(tmp_path):
    model, data, outputs = loaded(tmp_path, "regression")
    targets = np.load(tmp_path / "validation.npz")["labels"]
    expected = outputs[:, 0] * targets.std() + targets.mean()
    assert model.predict(data) == pytest.approx(expected, rel=1e-3)
    with pytest.raises(InputError, match="A regression model gives no probabilities"):
        model.probabilities(data)


def test_survival_answers_with_risks(tmp_path):
    model, data, outputs = loaded(tmp_path, "survival")
    assert model.predict(data) == pytest.approx(outputs[:, 0], abs=1e-6)


def test_multi_label_answers_with_each_likely_label(tmp_path):
    model, data, outputs = loaded(tmp_path, "multi-label")
    assert model.probabilities(data) == pytest.approx(expit(outputs), abs=1e-6)
    assert model.predict(data) == [list(np.array(model.classes)[row > 0]) for row in outputs]


def test_segmentation_answers_with_masks_over_several_batches(tmp_path):
    model, data, outputs = loaded(tmp_path, "segmentation")
    probabilities = model.probabilities(data)
    np.testing.assert_allclose(probabilities, softmax(outputs, axis=1), atol=1e-6)
    assert model.predict(data).shape == (400, 12, 12)
    np.testing.assert_array_equal(model.predict(data), probabilities.argmax(1))
