"""The validation set's features, in the form in which members sum theirs."""

import numpy as np

from fedtally.common.data.examples import Examples
from fedtally.common.errors import RunError
from fedtally.common.model.inference import ModelOutputs, run_inference
from fedtally.common.model.task import Task
from fedtally.common.privacy.sums import FeatureBound
from fedtally.common.study.settings import Settings
from fedtally.common.util.arrays import Arrays, Floats, means_by_label


def extractor_outputs(task: Task, model: Arrays, validation: Examples) -> ModelOutputs:
    """Run a feature extractor on the validation set, or raise a `RunError` if it overflows."""
    if outputs := run_inference(task, model, validation):
        return outputs
    raise RunError("The feature extractor diverged. Lower the learning rate.")


def feature_bound(task: Task, model: Arrays, validation: Examples) -> FeatureBound:
    """Return the bound that members clip a model's features to, under a privacy budget."""
    return FeatureBound.around(extractor_outputs(task, model, validation).features)


def as_members_sum(features: Floats, settings: Settings) -> Floats:
    """Under a budget, clip the validation features too, so that clipping biases no comparison."""
    if settings.privacy.epsilon is None:
        return features
    return FeatureBound.around(features).clip(features)


def validation_means(features: Floats, validation: Examples, settings: Settings) -> Floats:
    """Return the validation set's own prototypes, from its features: classes x features."""
    classes = len(settings.data.classes)
    means = means_by_label(as_members_sum(features, settings), validation.labels, classes)
    return means.astype(np.float32)
