"""The Dice coefficient, for segmentation."""

import numpy as np

from fedtally.common.tasks.metrics.metric import Metric, ratio
from fedtally.common.tasks.targets import Targets
from fedtally.common.util.arrays import Floats


class Dice(Metric):
    """Twice the overlap of the predicted and the true pixels, over the sum of their counts.

    Pixels are pooled over the examples. The score is the mean over the classes that the true masks
    have, without the background.
    """

    name = "dice"
    title = "Dice"

    def statistics(self, predictions: Floats, targets: Targets) -> Floats:
        """Count the overlapping, predicted and true pixels: models x examples x 3 x classes."""
        models, examples, classes = predictions.shape[:3]
        predicted = predictions.argmax(axis=2).reshape(models, examples, -1)
        true = targets.reshape(examples, -1)
        counts = np.zeros((models, examples, 3, classes - 1))
        for index in range(1, classes):
            is_predicted = predicted == index
            counts[:, :, 0, index - 1] = (is_predicted & (true == index)).sum(axis=2)
            counts[:, :, 1, index - 1] = is_predicted.sum(axis=2)
            counts[:, :, 2, index - 1] = (true == index).sum(axis=1)
        return counts

    def scores(self, statistics: Floats, targets: Targets, weightings: Floats) -> Floats:
        """Return the mean over the classes."""
        # Each is models x classes x weightings.
        overlap, predicted, true = np.moveaxis(np.tensordot(statistics, weightings, (1, 0)), 1, 0)
        by_class = ratio(2 * overlap, predicted + true, 0)
        return ratio(by_class.sum(axis=1), (true > 0).sum(axis=1), 0)
