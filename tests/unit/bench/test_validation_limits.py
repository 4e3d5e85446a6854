import numpy as np
import pytest

from fedtally.bench.validation_limits import ValidationLimits

pytestmark = pytest.mark.patient


def test_a_smaller_validation_set_keeps_every_class_and_its_examples(experiment):
    whole, classes = experiment.validation, len(experiment.settings.data.classes)
    assert ValidationLimits(classes).apply(whole, seed=0).class_counts().tolist() == [1] * classes
    half = ValidationLimits(len(whole) // 2).apply(whole, seed=0)
    assert half.class_counts() == pytest.approx(whole.class_counts() / 2, abs=1)
    label_of = dict(zip(map(bytes, whole.inputs(np.arange(len(whole)))), whole.labels, strict=True))
    assert [label_of[bytes(row)] for row in half.inputs(np.arange(len(half)))] == list(half.labels)
