"""The gradient of the validation loss, which DIG-FL sets each member's update against."""

import torch
from torch import Tensor
from torch.nn import functional

from fedtally.bench.experiment import Experiment
from fedtally.common.model.compute import to_device
from fedtally.common.model.inference import batches_of
from fedtally.common.tasks.metrics.accuracy import Accuracy
from fedtally.common.util.arrays import Arrays, Floats, Integers


def validation_gradient(experiment: Experiment, weights: Arrays) -> Floats:
    """Return the gradient of the validation loss, as one vector over the trainable parameters.

    The loss is the task's own. Under an accuracy, examples are weighted as that weights them.
    """
    task = experiment.task
    model = task.model(weights)
    # cuDNN's recurrent layers have no gradient in evaluation mode.
    with torch.backends.cudnn.flags(enabled=False):
        for batch in batches_of(experiment.validation, task.device):
            outputs = task.layers.logits(model, batch.inputs)
            _term_of_loss(experiment, batch.rows, outputs).backward()
    trainable = [model.get_parameter(key) for key in task.trainable]
    gradients = [torch.zeros_like(w) if w.grad is None else w.grad for w in trainable]
    return torch.cat([gradient.ravel() for gradient in gradients]).double().cpu().numpy()


def _term_of_loss(experiment: Experiment, rows: Integers, outputs: Tensor) -> Tensor:
    """Return what these rows add to the validation set's mean loss."""
    labels = experiment.validation.labels
    targets = to_device(labels[rows], outputs.device)
    metric = experiment.settings.metric
    if isinstance(metric, Accuracy):
        fractions = metric.example_weights(labels)[rows] / len(labels)
        losses = functional.cross_entropy(outputs, targets, reduction="none")
        return (losses * to_device(fractions, outputs.device)).sum()
    return experiment.task.task_type.loss(outputs, targets) * len(rows) / len(labels)
