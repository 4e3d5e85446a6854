"""The ROC, precision-recall and calibration curves of a final model of two classes."""

from collections.abc import Mapping
from typing import Final

import numpy as np

from fedtally.common.model.inference import run_inference
from fedtally.common.tasks.classification import Classification
from fedtally.common.util.arrays import Arrays, Booleans, Floats
from fedtally.server.context import Coordinator
from fedtally.server.results.schema import Curve, Curves
from fedtally.server.training.history import evaluation_set

_MAX_POINTS: Final = 100
_DECIMALS: Final = 4
_CALIBRATION_BINS: Final = 10


def final_curves(coordinator: Coordinator, models: Mapping[str, Arrays]) -> dict[str, Curves]:
    """Return each model's curves on the test set, or else the validation set.

    There are none unless the study has two classes, and there is such a set with both.
    """
    task_type = coordinator.task.task_type
    positive = task_type.positive_index if isinstance(task_type, Classification) else None
    eval_set = evaluation_set(coordinator)
    if positive is None or eval_set is None:
        return {}
    is_positive = eval_set.labels == positive
    if is_positive.all() or not is_positive.any():
        return {}
    curves = {}
    for label, model in models.items():
        if outputs := run_inference(coordinator.task, model, eval_set):
            curves[label] = curves_of(is_positive, outputs.predictions[:, positive])
    return curves


def curves_of(is_positive: Booleans, probabilities: Floats) -> Curves:
    """Return the curves of the positive class's probabilities. Both arrays are (examples,)."""
    # These take a second to import, which a study of more classes needn't wait for.
    from sklearn import calibration, metrics

    probabilities = probabilities.astype(np.float64)
    false_positive_rates, true_positive_rates, _ = metrics.roc_curve(is_positive, probabilities)
    precisions, recalls, _ = metrics.precision_recall_curve(
        is_positive, probabilities, drop_intermediate=True
    )
    observed, predicted = calibration.calibration_curve(
        is_positive, probabilities, n_bins=_CALIBRATION_BINS, strategy="quantile"
    )
    return Curves(
        examples=len(is_positive),
        positives=int(is_positive.sum()),
        auroc=metrics.roc_auc_score(is_positive, probabilities),
        average_precision=metrics.average_precision_score(is_positive, probabilities),
        roc=_compact(false_positive_rates, true_positive_rates),
        precision_recall=_compact(recalls[::-1], precisions[::-1]),
        calibration=_compact(predicted, observed),
    )


def _compact(x: Floats, y: Floats) -> Curve:
    """Round a curve's points. Of too many, keep both ends and some evenly spaced along it."""
    if len(x) > _MAX_POINTS:
        lengths = np.concatenate([[0], np.hypot(np.diff(x), np.diff(y)).cumsum()])
        kept = np.unique(np.searchsorted(lengths, np.linspace(0, lengths[-1], _MAX_POINTS)))
        x, y = x[kept], y[kept]
    return Curve(x=x.round(_DECIMALS).tolist(), y=y.round(_DECIMALS).tolist())
